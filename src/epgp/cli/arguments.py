"""The arguments and options of the commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Equations = Annotated[
    str,
    Argument(
        metavar="EQUATIONS",
        help='Equations split by ";", such as "u_t = k*u_xx". Put -- before a leading minus.',
    ),
]
Data = Annotated[
    list[Path] | None,
    Argument(
        metavar="[DATA]...",
        help="Tables (text, Excel, Parquet, NetCDF, MATLAB or WAV), or folders of Parquet files.",
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file from `epgp fit --save`.")]
Points = Annotated[Path | None, Argument(metavar="[POINTS]", help="A table of positions.")]

Variables = Annotated[
    str | None, Option(metavar="NAMES", help='Such as "t x y". Vector operators need them.')
]
Unknowns = Annotated[
    str | None, Option(metavar="NAMES", help='Such as "u v p". Default: the differentiated names.')
]
Given = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A coefficient's value. Repeatable."),
]
Learned = Annotated[
    list[str] | None,
    Option("--learn", metavar="NAME[=GUESS]", help="A coefficient to learn. Repeatable."),
]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        "--inputs",
        metavar="NAME[=STYLE]",
        help="A known function of time that is a column of the data; between its samples it is "
        "held, linear or smooth. Repeatable. Default: as the evidence prefers.",
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        "--columns",
        metavar="HEADER=NAME",
        help='What a column stands for, as in Temperature=T or "Probe 2=T at z=0.1"; by its '
        "number from 1, as in 4=T. Repeatable.",
    ),
]
Positions = Annotated[
    Path | None,
    Option(metavar="TABLE", help="A row for each sensor's column: its header and its place."),
]
Header = Annotated[
    str | None, Option(metavar="NAMES", help='For a table without a header, such as "x y u v".')
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="CODE", help='A number or a word for "not measured". Repeatable.'),
]
Rate = Annotated[
    float | None, Option(metavar="HZ", help="The samples per second of a table with no time.")
]
At = Annotated[
    list[str] | None,
    Option(
        metavar="POINTS",
        help='A table of positions, or values such as z=0.2,0.3 or "t=2026-03-01 12:00". '
        "Repeatable. Default: the data's positions, else a grid.",
    ),
]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A .csv, .tsv, .xlsx, .parquet or .nc file. Default: CSV on standard output.",
    ),
]
Save = Annotated[
    Path | None, Option(metavar="MODEL", help="Keep the model, for `predict` and `plot`.")
]
Quantities = Annotated[
    list[str] | None,
    Option(
        "--quantity",
        "--quantities",
        "-q",
        metavar="EXPRESSION",
        help='What to predict, such as "v_x - u_y" or "abs(p)". Repeatable. Default: the unknowns.',
    ),
]
Noise = Annotated[
    list[str] | None,
    Option(
        metavar="[COLUMN=]STD",
        help="A standard deviation (0 is exact), or a column of them, as in u=sigma. "
        "Repeatable. Default: learned.",
    ),
]
Sensors = Annotated[
    str | None, Option(metavar="COLUMN", help="The column that tells each row's sensor or track.")
]
Runs = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The column that tells independent experiments or frames."),
]
Readings = Annotated[
    Path | None,
    Option(metavar="TABLE", help="New runs, which take the model's prior in place of its data."),
]
Errors = Annotated[
    str,
    Option(
        metavar="KINDS",
        help='The sensors\' errors: auto, none, or any of "offset, gain, drift, wild".',
    ),
]
Exact = Annotated[
    bool,
    Option("--exact/--no-exact", help="Whether the mean solves a law that is only nearly true."),
]
Tolerance = Annotated[
    float | None,
    Option(metavar="RESIDUAL", help="To which conditions must hold. Default: as well as they can."),
]
ReadingStd = Annotated[
    bool, Option("--reading-std", help="Add columns such as u_reading_std, for a new sensor.")
]
By = Annotated[
    str | None, Option(metavar="WHAT", help="sensor, row or a variable. Default: sensor, if any.")
]
Domain = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=LOW:HIGH",
        help="Where answers are wanted; dates take a comma for the colon. Repeatable. "
        "Default: round the data and the points.",
    ),
]
Conditions = Annotated[
    list[str] | None,
    Option(
        "--condition", "--conditions", metavar="TEXT", help='Such as "u = 0 on x = 0". Repeatable.'
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        "--shapes",
        metavar="NAME=FILE",
        help='An outline for conditions such as "u = 0 on rim": a table of vertices, GeoJSON or '
        "DXF. rim=part.dxf:outer takes one layer. Repeatable.",
    ),
]
Method = Annotated[str, Option(metavar="NAME", help="auto, epgp or s-epgp.")]
Lines = Annotated[
    int | None, Option(min=1, metavar="N", help="The number of spectral lines; implies s-epgp.")
]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Device = Annotated[str, Option(metavar="NAME", help="Where to compute: cpu or cuda.")]

Integrands = Annotated[
    list[str], Argument(metavar="QUANTITY...", help='Linear expressions, such as "k*T_n".')
]
Over = Annotated[
    list[str] | None,
    Option(metavar="WALL", help='Such as "x = 0" or rim. Repeatable. Default: the region.'),
]
Times = Annotated[
    list[str] | None,
    Option("--at", metavar="NAME=VALUES", help="The times, as in t=0,1,2, or a slice. Repeatable."),
]
Eigenvalue = Annotated[str, Option("--learn", metavar="NAME", help="The eigenvalue's name.")]
Bounds = Annotated[
    str | None, Option(metavar="LOW:HIGH", help="Only modes in this range. A bound may be inf.")
]
Count = Annotated[int, Option(min=1, help="How many modes.")]
Drawing = Annotated[
    Path | None, Option("--plot", metavar="PICTURE", help="A .png, .pdf or .svg file of the modes.")
]
SaveEach = Annotated[
    Path | None, Option("--save", metavar="MODEL", help="drum.epgp keeps drum-1.epgp, and so on.")
]

Picture = Annotated[
    Path,
    Option("--output", "-o", metavar="PICTURE", help="A .png, .pdf or .svg file; .gif animates."),
]
Drawn = Annotated[
    str | None,
    Option("--quantity", "-q", metavar="EXPRESSION", help='Such as "u_t", or a vector: "u, v".'),
]
Kind = Annotated[
    str,
    Option(
        metavar="NAME",
        help="auto, mean, std, series, arrows, streamlines, spectrum, residuals or evidence.",
    ),
]
Fixed = Annotated[
    list[str] | None,
    Option("--at", metavar="NAME=VALUE", help="Hold a variable fixed, as in t=0.5. Repeatable."),
]
Frames = Annotated[int, Option(min=2, help="The length of an animation.")]
