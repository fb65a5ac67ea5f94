"""Tables that are hard to find in their files: by numbers and rates, and with labels as text."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile
from typer.testing import CliRunner

import epgp
from epgp import PDE, Unknown
from epgp.cli import app
from epgp.errors import DataError
from epgp.tables.formats import write_table
from epgp.tables.intake import Tables, stated_labels
from tests.seeds import seeded

DECAY = PDE("V' = -V/1000")
TIMES = 60.0 * np.arange(24)
VOLTS = np.round(50 * np.exp(-TIMES / 1000), 4)


def taken(source, pde=DECAY, columns=None, rate=None, sensors=None, header=None, missing=None):
    labels = stated_labels(pde, sensors, header, missing, None)
    return Tables.read(pde, source, None, 0, labels, columns, rate)


def assert_decay(tables, rows=slice(None)):
    (block,) = tables.intake.readings
    np.testing.assert_allclose(block.positions[:, 0], TIMES[rows])
    np.testing.assert_array_equal(block.values[0], VOLTS[rows])


@pytest.fixture
def written(tmp_path):
    def write(top, row="{t},{v}", encoding="utf-8"):
        rows = [row.format(t=t, v=v) for t, v in zip(TIMES, VOLTS, strict=True)] if row else []
        (path := tmp_path / "log.csv").write_text("\n".join([*top, *rows]), encoding=encoding)
        return path

    return write


@seeded(3)
def test_quoted_cells_may_hold_anything(tmp_path, seed):
    rng, mark = np.random.default_rng(seed), ",;\t"[seed % 3]
    pieces = ["\n", "\r\n", "moved", '"', mark, "# t V", "7", " ", "\n\n"]
    with (path := tmp_path / "notes.csv").open("w", newline="") as stream:
        stream.write('"Run 7, with a 3 inch probe\n# a "remark\n' * (seed % 2))
        writer = csv.writer(stream, delimiter=mark)
        writer.writerow(["t", "note\n(free text)", "V\n(mV)"])
        for t, v in zip(TIMES, VOLTS, strict=True):
            writer.writerow([t, "".join(rng.choice(pieces, rng.integers(6))), v])
    assert_decay(tables := taken(path))
    assert tables.labels.unit("V") == "mV"


def test_a_quote_that_never_closes_swallows_no_rows(written):
    with pytest.raises(DataError, match="quote opens a cell"):
        taken(written(["t,V,note", '0,1,"open', "1,2,", '2,3,"again', "3,4,"], None))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", [*"θφψωαÅé", "θφ", "温度"])
def test_unicode_is_read_however_little_there_is(written, name, encoding):
    path = written([f"t,{name}", "0,1", "1,0.54"], None, encoding)
    assert taken(path, columns={name: "V"}).count == 2


def test_every_digit_is_read(written):
    path = written(["t,V", "0,0.000000000001234567890", "1,0.1234567890123456789"], None)
    assert list(taken(path).intake.readings[0].values[0]) == [1.23456789e-12, 0.1234567890123456789]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_labels_of_sensors_are_text(tmp_path, suffix):
    names, path = ["1.1", "1.10", "NA", "007", "7", "nan", "1e3"], tmp_path / f"log{suffix}"
    write_table(pd.DataFrame({"t": TIMES[:7], "V": VOLTS[:7], "probe": names}), path)
    assert taken(path, sensors="probe", missing=7).labels.sensors == tuple(names)
    write_table(pd.DataFrame({"column": names[:2], "x": [1, 2]}), path)
    placed = stated_labels(PDE("V_t = V_xx"), None, None, None, path).columns
    assert placed == (("1.1", "V at x=1.0"), ("1.10", "V at x=2.0"))


FORMS = {
    "no header": ([], "{t} {v}", {1: "t", 2: "V"}),
    "numbers in a title": (["Run 1 of 2", "Samples,24"], "{t},{v}", {1: "t", 2: "V"}),
    "empty and worded columns": ([], "ok,,{v},{t},", {4: "t", 3: "V"}),
    "decimal commas": (["a;b;c"], "0,5;{t:.0f};{v}", {"2": "t", "column 3": "V"}),
    "twice one header": (["t,Volt,Volt"], "{t},1,{v}", {3: "V"}),
    "vectors": (["# Probe 1 (0.2 0 0)", "# Time"], "{t}\t(0 1 0)\t(2 {v} 0)", {1: "t", 6: "V"}),
    "a bar after the header": (["Site X   |", "SEC  A  B  |"], "{t} 1 {v}", {"SEC": "t", "B": "V"}),
    "numbers as headers": (["Time,2,1"], "{t},{v},0", {"Time": "t", 2: "V"}),
    "the headers of pandas": (["0,1"], "{t},{v}", {0: "t", 1: "V"}),
}


@pytest.mark.parametrize(("top", "row", "columns"), FORMS.values(), ids=FORMS)
def test_columns_by_their_numbers(written, top, row, columns):
    assert_decay(taken(written(top, row), columns=columns))


def test_a_first_row_that_holds_the_numbers_is_no_header(written):
    tables = taken(written(["2,1,moved", "3,5,", "4,6,"], None), columns={1: "t", 2: "V"})
    assert list(tables.intake.readings[0].values[0]) == [1, 5, 6]
    gappy = written(["0,7,4", "2,1,", "3,5,4", "4,6,4"], None)
    assert taken(gappy, columns={1: "t", 2: "V"}).count == 4


def test_by_numbers_no_faulty_or_quoted_row_is_passed_over(written):
    columns = {1: "t", 2: "V"}
    with pytest.raises(DataError, match="Row 1 .* 'about 0'"):
        taken(written(["Zeit,U,I", "about 0,5,7"], "{t},{v},2"), columns=columns)
    assert taken(written(["0;2,5", "1;1,5", "2;0,5"], None), columns=columns).count == 3


def test_the_column_of_sensors_may_differ_in_case_and_have_a_unit(written):
    path = written(["t,V,Probe", "s,mV,-"], "{t},{v},1.10")
    assert taken(path, sensors="probe").labels.sensors == ("1.10",)


def test_numbers_in_other_tables_and_their_units(tmp_path, written):
    pairs, book = np.column_stack([VOLTS, TIMES]), tmp_path / "log.xlsx"
    rows = [["Run 1", None], ["Spannung", "Zeit"], ["mV", "min"], *pairs]
    pd.DataFrame(rows).to_excel(book, header=False, index=False, startcol=1)
    text = written(["Model;X", "Spannung;Zeit", "mV;min"], "{v};{t}")
    for source, first in (
        (pairs, 1),
        (pd.DataFrame(pairs, columns=[*"ab"]), 1),
        (book, 2),
        (text, 1),
    ):
        assert_decay(tables := taken(source, columns={first: "V", first + 1: "t"}))
        assert tables.labels.unit("t") == ("min" if source is book or source is text else "")


def test_a_saved_model_reads_by_number_only_what_has_no_names(written, tmp_path):
    path = written([], "{v},{t}")
    epgp.fit(DECAY, path, columns={1: "V", 2: "t"}, noise=1e-4).save(tmp_path / "m")
    model = epgp.load(tmp_path / "m")
    assert "48 readings" in model.update(path).summary()
    later = model.update({"t": [0.0], "V_t": [-0.05]}, noise=1e-4)
    assert later.predict({"t": [0]}).mean["V"][0] == pytest.approx(50, abs=1e-3)


@pytest.mark.parametrize("line", [0, 1, 7])
def test_settings_beside_the_data_are_no_header(written, line):
    settings = ["Length,24", "Gain,1.0", "Mode,Y", ","] * 3 + [","] * 12
    settings[line] = "Units,V"
    rows = [f"{own},,{t},{v}," for own, t, v in zip(settings, TIMES, VOLTS, strict=True)]
    with pytest.raises(DataError, match="no header"):
        taken(path := written(rows, None))
    assert_decay(taken(path, columns={4: "t", 5: "V"}))


def test_a_rate_gives_the_times(written):
    path = written(["A,B,Start,Step,", "Volt,Volt,0.0,6e1", "-,-,"], "{v},1,")
    with pytest.raises(DataError, match="no column t .* `rate`"):
        taken(path, columns={"A": "V"})
    for source, name in ((path, "A"), (path, 1), ({"A": VOLTS}, "A")):
        assert_decay(tables := taken(source, columns={name: "V"}, rate=1 / 60))
        assert tables.labels.unit("t") == "s"


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("gap", [np.nan, "*", "OVER"])
def test_a_missing_sample_keeps_its_time(tmp_path, gap, suffix):
    cells = [gap if row in (3, 4) else value for row, value in enumerate(VOLTS)]
    write_table(pd.DataFrame({"V": cells}), path := tmp_path / f"log{suffix}")
    assert_decay(taken(path, rate=1 / 60, missing="OVER"), np.delete(np.arange(24), [3, 4]))


def test_each_labelled_sensor_counts_its_own_samples():
    table = {"V": np.repeat(VOLTS, 2), "probe": ["a", "b"] * 24}
    assert_decay(taken(table, rate=1 / 60, sensors="probe"), np.arange(48) // 2)


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        (["t,V", "0,1"], {"rate": 1}, "already tells t"),
        (["V", "1", "", "2"], {"rate": 1}, "Line 3 .* is empty"),
        (["V", "1"], {"rate": 0}, "samples per second"),
        (["V", "1"], {"rate": "fast"}, "samples per second"),
        (["0,1", "1,2"], {"columns": {1: "t", 3: "V"}}, r"columns \[1, 3\]"),
        (['<?xml version="1.0"?>', "<log>", "<t>0</t>", "</log>"], {}, "XML"),
        (["x t V", *["0.5 0.5 1.5"] * 4, "1 2 3", "2 3 4"], {}, "elements of a mesh .* line 6"),
        (["x t V", *["0.5 0.5 1.5"] * 4, "0 1 2 3"], {}, "elements of a mesh"),
    ],
)
def test_the_cause_is_named(written, lines, options, cause):
    with pytest.raises(DataError, match=cause):
        taken(written(lines, None), **options)


@pytest.mark.parametrize(
    ("kind", "scale", "silence"), [("u1", 128, 128), ("i2", 2**15, 0), ("f4", 1, 0)]
)
def test_a_recording_has_its_own_rate(tmp_path, kind, scale, silence):
    t, path = np.arange(300) / 4000, tmp_path / "ring.wav"
    sound = silence + scale * 0.9 * np.exp(-20 * t) * np.cos(900 * t)
    samples = (sound if scale == 1 else sound.round()).astype(kind)
    ring = PDE("p'' + c*p' + k*p = 0", parameters=dict.fromkeys("ck", Unknown()))
    wavfile.write(path, 4000, samples)
    posterior = epgp.fit(ring, path)
    assert posterior.parameters["c"].value == pytest.approx(40, 0.01)
    assert posterior.parameters["k"].value == pytest.approx(900**2 + 400, 1e-3)
    assert posterior.predict({"t": 0}).mean["p"][0] == pytest.approx(0.9, 0.01)
    wavfile.write(path, 4000, np.column_stack([0 * samples, samples]))
    for name in (2, "channel 2"):
        (block,) = taken(path, ring, {name: "p"}).intake.readings
        np.testing.assert_allclose(block.values[0], (sound - silence) / scale, atol=0.004)


def test_command_line_takes_numbers_and_a_rate(written):
    arguments = ["fit", "V' = -V/10", str(written([], "7;{v}")), "--column=2=V", "--rate=1.6666667"]
    result = CliRunner().invoke(app, [*arguments, "--at=t=10"], catch_exceptions=False)
    assert pd.read_csv(io.StringIO(result.stdout))["V"][0] == pytest.approx(50 / np.e, 1e-4)


def test_no_conditions_may_be_given_as_none():
    posterior = epgp.fit(DECAY, {"t": TIMES, "V": VOLTS}, conditions=None)
    assert posterior.predict({"t": 1000}).mean["V"][0] == pytest.approx(50 / np.e, 1e-4)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".nc"])
def test_labels_cannot_steer_a_terminal_or_a_spreadsheet(tmp_path, suffix):
    table = pd.DataFrame({"sensor\x07": ["a\x1b[2J", "b;=2+2", "c\n@SUM(1)"], "V": 1.0})
    write_table(table, path := tmp_path / f"out{suffix}")
    found = taken(path, rate=1, sensors="sensor\\x07").labels.sensors
    assert found[0] == "a\\x1b[2J"
    if suffix == ".csv":
        assert '"b;(=2+2)"' in path.read_text()
        assert found[2] == "c (@SUM(1))"


def test_messages_show_control_characters_as_escapes():
    table = {"t": TIMES, "V (\x1b[31m)": VOLTS, "\x9b2J": 0}
    with pytest.raises(DataError) as refusal:
        epgp.fit(PDE("y' = 0"), table)
    for text in (str(refusal.value), epgp.fit(DECAY, table).summary()):
        assert "\\x9b2J" in text
        assert text.replace("\n", "").isprintable()


def test_many_readings_at_one_time_are_averaged():
    values = np.random.default_rng(0).normal(5, 1, 40)
    found = epgp.fit(DECAY, {"t": 0.0, "V": values}, domain={"t": (0, 1)}).predict({"t": 0})
    assert found.mean["V"][0] == pytest.approx(values.mean(), 0.01)


@pytest.mark.parametrize("labels", [("#1", "#2"), ("A", "#1"), ("#1", "A")])
def test_a_label_with_a_number_sign_starts_no_comment(labels, tmp_path):
    rows = (f"{labels[n % 2]},{t},{v}\n" for n, (t, v) in enumerate(zip(TIMES, VOLTS, strict=True)))
    (path := tmp_path / "log.csv").write_text("probe,t,V\n" + "".join(rows))
    assert_decay(taken(path))


def test_a_numbered_row_that_is_commented_out_stays_out(tmp_path):
    rows = (f"{n},{t},{v}\n" for n, (t, v) in enumerate(zip(TIMES, VOLTS, strict=True)))
    (path := tmp_path / "log.csv").write_text("row,t,V\n" + "".join(rows) + "#24,1440,99\n")
    assert_decay(taken(path))


@pytest.mark.parametrize(
    ("column", "value"),
    [("u - v (K)", 10), ("u - v (°F)", 18), ("(u + v)/2 (K)", 298.15), ("u + v (°F)", 154)],
)
def test_the_zero_of_a_temperature_scale_follows_the_terms(column, value):
    table = {"t": [0, 1], "u (°C)": [30, 30], "v (°C)": [20, np.nan], column: [value] * 2}
    found = epgp.fit(PDE("u' = 0; v' = 0"), table, noise=0.1).predict({"t": [0.5]})
    np.testing.assert_allclose(found.mean.iloc[0], [30, 20], atol=0.01)
