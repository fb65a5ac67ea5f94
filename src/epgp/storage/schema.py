"""What a model file holds, in version 4. These names are the format; no class outside it is.

In the JSON, an array is the number of its file.
"""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from epgp.arrays import Array

MAX_DEGREE = 200
Fraction = Annotated[str, msgspec.Meta(pattern=r"^-?\d{1,2000}(/\d{1,2000})?$")]
# A complex number has its real and its imaginary part.
Exact = Fraction | tuple[Fraction, Fraction]
Power = Annotated[int, msgspec.Meta(ge=0, le=MAX_DEGREE)]
# JSON has no infinity.
Number = float | Literal["inf", "-inf", "nan"]
NoiseKind = Literal["learned", "known", "exact", "zero"]
Pairs = list[tuple[str, str]]


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """An object of the JSON, with exactly these keys."""


class Learned(Entry):
    guess: Number | None
    bounds: tuple[Number, Number] | None


class Log(Entry):
    """The samples of an input, in the model's units."""

    name: str
    stated: Literal["held", "linear", "smooth"] | None
    style: Literal["held", "linear", "smooth"]
    times: Array
    values: Array
    noise: float


class Shape(Entry):
    """Each piece is x + iy = Σ powers·tᵏ for t from −1 to 1, with the inside on its left."""

    name: str
    powers: Array  # (pieces, degree + 1)
    loops: Array  # the rising number of each piece's loop
    is_joint: Array  # whether a piece begins at a corner, or at a jump in curvature
    smoothed: int


class Equations(Entry):
    text: list[str]
    variables: list[str]
    unknowns: list[str]
    parameters: list[tuple[str, Exact | Learned]]
    is_linear_part: bool = False  # whether the field solves them without their inexact terms
    inputs: list[Log] = []  # from version 4 on
    shapes: list[Shape] = []  # likewise


class Scaling(Entry):
    """A position is centre + half_widths·x, and an unknown is sizes·f."""

    centre: Array
    half_widths: Array
    sizes: Array
    is_complex: bool
    radiation: Literal[1, -1]


class Radial(Entry):
    """With y = x − centre, the function exp(z·y + rate·depth)·(rate/r)^order·K_order(rate·r) of
    r = |metric·y|. With an `onset` axis, it is zero up to the centre along that. A
    `regular` one has (−1)^⌊order⌋·I for K, and −rate·depth in the exponent."""

    centres: Array  # (nodes, images, variables)
    rates: Array
    depths: Array
    metric: Array
    order: Annotated[float, msgspec.Meta(ge=-20, le=20, multiple_of=0.5)]
    onset: Annotated[int, msgspec.Meta(ge=0)] | None
    regular: bool = False


class Support(Entry):
    """The block is zero outside a layer, and its position is (x − centre)/half_widths."""

    layer: Annotated[int, msgspec.Meta(ge=0)]
    centre: Array
    half_widths: Array


class Anchors(Entry):
    """Image g is B·exp(z·(x − places[g])) along the `axis`, on one side of its place. On the other
    it is zero if it `is_cut`, and otherwise B."""

    axis: Annotated[int, msgspec.Meta(ge=0)]
    places: Array
    sides: Array
    is_cut: Array


class Convolution(Entry):
    """The inverse Laplace transform of H·f, at the `clock` times the scaled time: a sum of residues
    if the `instant` is zero, and else along a contour. The `steady` block has a node for H at each
    rate, and a last one for its limit. The signal f has the `powers` of a position that runs from 0
    to 1 between each two `edges`."""

    steady: Block
    rates: Array
    weights: Array
    edges: Array
    powers: Array  # (pieces, degree + 1)
    instant: Annotated[float, msgspec.Meta(ge=0, le=1)]  # the shortest time that it resolves
    time: Annotated[int, msgspec.Meta(ge=0)]
    clock: Literal[1, -1]
    misses: Array | None = None  # on the walls, for each rate of a `steady` block that is radial


class Signal(Entry):
    """The `powers` of a position that runs from 0 to 1 between each two `edges`."""

    edges: Array
    powers: Array  # (pieces, degree + 1)


class Junction(Entry):
    """(x′, outputs) = matrix·(x, delayed inputs), for signals of these numbers. It continues its
    outputs from their last edge, where x is the `state`."""

    outputs: Array
    inputs: Array
    delays: Array
    matrix: Array
    state: Array


class Fronts(Entry):
    """Image g of a block with `anchors` acts on the signal `numbers[g]`, at the scaled time less
    slownesses[g]·(x − place). It holds between the scaled times `begin` and `end`."""

    signals: list[Signal]
    junctions: list[Junction]
    numbers: Array
    slownesses: Array
    begin: float
    end: float


class Branch(Entry):
    """With ζ = coordinates·(x − centre), the cut is where ζ is negative. With a `rate` κ, each node
    is exp(z·(x − centre))·I_λ(κ|ζ|)·exp(iλ·arg ζ), its parameter is λ, and the monomials are
    derivatives in ζ and its conjugate. Otherwise a monomial (j, k) is (Im ζ)ʲ times derivative k of
    ζᵃ·(ζ + 1)ᵇ·g(w), with the parameters a, b, p and n. w is √ζ if it `is_endless`, and else
    (√ζ + √(ζ + 1))². By its `form`, g is (w − p)⁻ⁿ, p + log w + n/2w², the integral of p + log w
    over 2ζ + 1, or log(1 − p/w)."""

    centre: Array
    coordinates: Array  # (images, variables)
    parameters: Array
    gap: float  # within which of the cut it is the mean of the two sides
    rate: Array | None
    is_endless: bool
    form: Literal["pole", "logarithm", "integral", "step"]


class Block(Entry):
    """Functions Σ B(x)·exp(z·x − ‖Re z‖₁) of the scaled position; or derivatives B(∂) of a `radial`
    function, in the coordinates of its metric."""

    kind: str
    frequencies: Array  # (nodes, images, variables)
    multipliers: Array  # (nodes, images, monomials, unknowns, functions)
    monomials: Array  # (monomials, variables)
    has_imaginary_parts: bool
    radial: Radial | None
    support: Support | None
    # From version 4 on. With these, the images are the pieces between them, and the multipliers are
    # each piece's Legendre series. Beside time, each node has a row of them and the factor
    # exp(z·(t + 1)).
    edges: Array | None = None
    anchors: Anchors | None = None  # from version 4 on
    # Likewise. The block is then B(∂) of that, whose unknowns are the images.
    response: Convolution | None = None
    fronts: Fronts | None = None  # from version 4 on; the monomials are then derivatives in time
    branch: Branch | None = None  # from version 4 on


class Polynomials(Entry):
    monomials: Array
    coefficients: Array  # (monomials, rows, columns)


class Functional(Entry):
    """An operator at scaled points; with `mixing`, one combination of its rows at each."""

    points: Array
    operator: Polynomials
    mixing: Array | None


class GaussianKernel(Entry, tag="gaussian"):
    multipliers: Polynomials
    lengths: Array
    time: int | None
    rate: float
    drift: Array
    diffusion: Array


class BesselKernel(Entry, tag="bessel"):
    multipliers: Polynomials
    axes: Array


class SharedErrors(Entry):
    """For each row: its channel (0 for none), its time in that, the deviations of its offset and of
    its drift, and the time in which the drift's correlation falls by e."""

    channels: Array
    times: Array
    offsets: Array
    drifts: Array
    drift_times: Array
    gains: Array | None = None  # what one deviation of the gain adds to it. From version 4 on.


class Errors(Entry):
    variances: Array  # of the independent part
    shared: SharedErrors | None


class Loadings(Entry):
    """Over their deviations, the weights are [I + axes·diag(stretches − 1)·axesᵀ, extra] times
    standard normal numbers."""

    axes: Array
    stretches: Array
    extra: Array


class Process(Entry, tag="features"):
    """The prior is the blocks' features with these deviations, plus any kernel.

    It is conditioned on the `values` of the `functionals`, and on `reduced` rows. The mean's
    `weights` are kept where there is no kernel.
    """

    blocks: list[Block]
    deviations: Array
    kernel: GaussianKernel | BesselKernel | None
    functionals: list[Functional]
    values: Array
    errors: Errors
    reduced: Array | None
    reduced_errors: Errors | None
    weights: Array | None
    loadings: Loadings | None = None  # from version 4 on


class Series(Entry):
    """Channels that read at even steps along an axis, each from the time of its functional on."""

    axis: int
    step: float
    keys: Array
    functionals: list[Functional]
    noise_columns: Array
    units: Array
    values: Array  # (steps, channels), with the conditional mean where they are `missing`
    missing: Array
    lags: Array | None = None  # (steps, channels): how many steps after its cell each was read


class OtherRows(Entry):
    """Readings beside the series, and `transients` with standard normal weights."""

    functionals: list[Functional]
    values: Array
    errors: Errors
    transients: list[Block]


class StationaryProcess(Entry, tag="stationary"):
    """The `constant` plus waves, given the series. The blocks have the same nodes at each frequency
    of the bands that have waves. The variances are those of the series' Fourier transform."""

    series: Series
    constant: list[Block]
    blocks: list[Block]
    band_edges: Array
    wave_variances: Array  # (bands, waves)
    error_variances: Array  # (bands, channels)
    noise_variances: Array  # (channels,)
    # From version 4 on. The waves of each frequency are projected onto the walls' null space.
    walls: list[Functional] | None = None
    others: OtherRows | None = None
    is_reduced: bool = False  # whether many channels are rotated onto the span of the waves


class LatticeProcess(Entry, tag="lattice"):
    """From version 4 on. The mean is the `trend` plus the real part of the blocks' functions times
    their weights. The covariance is that of the sum of the draws, each times a standard normal
    number. Every block has a node at each site, whose frequencies along the `axes` are i times
    whole multiples of the `steps`."""

    axes: Array
    steps: Array
    blocks: list[Block]
    weights: Array  # (functions of all blocks, sites)
    draws: Array  # (draws, functions, sites)
    trend: Block
    trend_weights: Array  # (1 + draws, features), the mean's first
    prior_variances: Array  # (functions, sites), of each part of a weight
    travel: Array  # of waves along the axes, while they cross the box along the others
    accuracy: float  # of the transforms that give a variance
    channels: Array  # the rising keys of those with offsets
    offsets: Array  # (2, channels): their offsets, and the deviations of those


class Operator(Entry):
    """Row by row, a numerator and a denominator for each entry, as [powers, factor] terms."""

    shape: tuple[Annotated[int, msgspec.Meta(gt=0)], Annotated[int, msgspec.Meta(gt=0)]]
    symbols: list[str]
    entries: list[tuple[list[tuple[list[Power], Exact]], list[tuple[list[Power], Exact]]]]


class Table(Entry):
    """Readings in the user's units. Those of a condition belong to no table."""

    number: int | None
    rows: Array
    positions: Array
    columns: list[str]
    operator: Operator
    mixing: Array | None
    values: Array
    deviations: Array
    sensors: Array | None  # a key for each row's label
    # By axis, the formulas of a sensor's coordinates that are learned. Version 3 lacks it.
    place: list[tuple[Power, str]] | None = None
    runs: Array | None = None  # the number of each row's run. From version 4 on.


class ColumnNoise(Entry):
    """The deviation is scale·exp(log_factor/2), or the stated one times that factor. Offsets and
    drift have the deviation scale·exp(½·their entry)."""

    column: str
    stated: NoiseKind
    treated_as: NoiseKind
    scale: float
    variation: float
    log_factor: float
    offset: float | None
    drift: float | None
    gain: float | None = None  # the log of the variance of the factors. From version 4 on.


class Mean(Entry):
    """The field at other values of the learned coefficients."""

    coefficients: Array
    blocks: list[Block]
    weights: Array


class CoefficientDoubt(Entry):
    covariance: Array
    combinations: list[tuple[str, Number, Number]]  # text, value, deviation
    shifts: list[tuple[Mean, Mean]]  # one standard deviation to either side
    notes: list[str]


class Corners(Entry):
    points: Array
    scales: Array
    powers: Array
    floors: Array


class Missed(Entry):
    points: Array
    sizes: Array
    fading: Array
    corners: Corners | None


class Misses(Entry):
    frequencies: Array
    misses: list[Missed]
    complaints: list[str]


class Detail(Entry):
    """Unresolved field, whose variance at x is the largest size²·exp(−|fading·(x − point)|²).
    Where a gain is positive, size² is at most that many times the posterior's variance."""

    points: Array
    fading: Array
    sizes: Array
    gains: Array
    frequencies: Array
    columns: list[tuple[str, float]]  # how much of each column's errors it is


class Source(Entry):
    """A learned pole, in the user's units. The strength is one real or complex number."""

    kind: Literal["monopole", "dipole"]
    place: Array
    place_std: Array
    strength: Array
    strength_std: Number


class Options(Entry):
    method: Literal["auto", "epgp", "s-epgp"]
    lines: int | None
    seed: int
    errors: list[Literal["offset", "gain", "drift", "wild"]]
    errors_are_stated: bool
    exact: bool
    tolerance: float | None


class Region(Entry):
    """The points `inside` are scaled, and tell the side of each wall."""

    conditions: list[str]
    inside: Array


class Report(Entry):
    log_evidence: Number
    reading_count: int
    method: str
    notes: list[str]
    condition_notes: list[str]
    warnings: list[str]
    ignored_columns: list[str]
    units: Pairs
    headers: Pairs
    conversions: list[str]
    sensor_column: str | None
    sensor_names: list[str]
    header: list[str]
    missing: list[str]
    fill_codes: list[str]
    sensors_per_row: list[tuple[int, Annotated[int, msgspec.Meta(gt=0)]]]  # by table
    misfit: list[tuple[str, float]]
    residuals: list[tuple[str, float]]  # of the equations that are met approximately
    run_column: str | None = None  # from version 4 on


class SensorErrors(Entry):
    """By rising key, what the runs show of each channel. Offsets have a column for each part of a
    complex field."""

    channels: Array
    offsets: Array
    offset_deviations: Array
    gains: Array
    gain_deviations: Array


class Cohort(Entry):
    """Without `errors` it is one run, whose posterior the model is. With them the model's process
    is the prior of all these runs, and its tables have their readings. The errors of their common
    weights, and then of the offsets, are the `doubt` times standard normal numbers."""

    runs: Array
    model: Document | None  # none for the first, whose model is the enclosing one
    errors: SensorErrors | None
    doubt: Array | None


class Runs(Entry):
    """From version 4 on. Inputs that are constant in each run are parameters of its model."""

    labels: list[str]  # which are numbers if all can be read as such
    inputs: Pairs  # with the style that was stated, or empty text
    cohorts: list[Cohort]
    levels: Array  # (runs, 2): the factors on the variances of the shared field and noise
    log_evidences: Array
    is_bad: Array
    warnings: list[str]


class Document(Entry):
    equations: Equations
    coefficients: Array  # the learned ones' values
    coefficient_doubt: CoefficientDoubt | None
    scaling: Scaling
    region: Region
    particular_solution: list[Block]
    process: Process | StationaryProcess | LatticeProcess
    spread: Process | None  # the process whose covariance is used, if that is another
    noise: list[ColumnNoise]
    log_drift_time: float | None
    tables: list[Table]
    wild: list[Table]  # the readings that were left out
    misses: Misses | None
    sources: list[Source]
    options: Options | None  # none where the prior was given
    report: Report
    relaxed: Document | None  # the fit with a random source, whose doubt is used
    detail: Detail | None = None  # version 2 lacks it
    runs: Runs | None = None
