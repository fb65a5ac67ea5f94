"""Every way of handing over a table gives the same DataFrame."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from epgp.errors import DataError
from epgp.tables.formats import write_table
from tests.reading import read_table

NAMES = ["t", "x", "u"]
CLEAN = pd.DataFrame({"t": [0.5, 1.5], "x": [1.25, -2.0], "u": [3.5, np.nan]})

FILES = {
    "plain": "t,x,u\n0.5,1.25,3.5\n1.5,-2,\n",
    "spaces after commas": "t, x, u\n0.5, 1.25, 3.5\n1.5, -2, \n",
    "decimal commas": "t;x;u\r\n0,5;1,25;3,5\r\n1,5;-2;\r\n",
    "tabs": "t\tx\tu\n0.5\t1.25\t3.5\n1.5\t-2\t\n",
    "blanks": " t   x    u\n 0.5 1.25 3.5\n 1.5 -2   nan\n",
    "byte-order mark": "\ufefft,x,u\n0.5,1.25,3.5\n1.5,-2,\n",
    "empty rows": "\nt,x,u\n\n0.5,1.25,3.5\n,,\n1.5,-2,\n\n",
    "title": "Run 7: u over t and x\nt,x,u\n0.5,1.25,3.5\n1.5,-2,\n",
    "header behind a hash": "# logger 3\n# t,x,u\n0.5,1.25,3.5\n# pause\n1.5,-2,\n",
    "case and units": "T (s),x [m],U\n0.5,1.25,3.5\n1.5,-2,\n",
    "blanks and units": "#t (s)  x (m)  u [K]\n0.5 1.25 3.5\n1.5 -2 nan\n",
    "row of units": "t,x,u\ns,m,°C\n0.5,1.25,3.5\n1.5,-2,\n",
    "quoted decimal commas": 't,x,u\n"0,5","1,25","3,5"\n"1,5",-2,\n',
    "typographic signs": "t,x,u\n0.5,1.25,0.35D+01\n1.5,−2,–\n",
    "repeated header": "t,x,u\n0.5,1.25,3.5\nt,x,u\n1.5,-2,#N/A\n",
    "trailing delimiter": "t,x,u\n0.5,1.25,3.5,\n1.5,-2,,\n",
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_untidy_file_reads_as_the_clean_table(tmp_path, text):
    path = tmp_path / "data.csv"
    path.write_bytes(text.encode())
    pd.testing.assert_frame_equal(read_table(path, NAMES), CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (b"t,x,u\n0,5,1,25,3,5\n", "more cells"),
        (b"t,x,u\n0,1,2\n0,1,2,3\n", "line 3"),
        (b't,x,u\n0,1,"1,234"\n', "1.234 or 1234"),
        (b"t x u\n0 1 2\n0 2\n", "fewer"),
        (b"t,x,u,u (mm)\n0,1,2,3\n", "both stand for u"),
    ],
)
def test_unusable_file_is_refused_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "data.csv"
    path.write_bytes(content)
    with pytest.raises(DataError, match=cause):
        read_table(path, NAMES)


def test_text_cell_is_kept_in_its_row(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("t;u\n0,5;1,5\n1;broken\n")
    assert read_table(path, NAMES)["u"].tolist() == [1.5, "broken"]


def test_names_that_differ_only_in_case_stay_apart():
    assert list(read_table({"T [K]": [1], "t (s)": [2]}, ["t", "T"])) == ["T", "t"]
    assert list(read_table({"T": [1], "time": [2]}, ["t", "T"])) == ["T", "time"]


def test_dict_repeats_scalars_and_flattens_grids():
    x, u = np.meshgrid([0.0, 1.0], [2.0, 3.0])
    table = read_table({"t": 7, "x": x, "u": np.ma.masked_equal(u, 3.0)})
    np.testing.assert_array_equal(table, [[7, 0, 2], [7, 1, 2], [7, 0, np.nan], [7, 1, np.nan]])


@pytest.mark.parametrize(
    ("source", "cause"),
    [({"t": [1, 2], "u": [1, 2, 3]}, "differ in length"), (3.0, "float"), ("no.csv", "no.csv")],
)
def test_what_is_no_table_is_refused(source, cause):
    with pytest.raises(DataError, match=cause):
        read_table(source, NAMES)


def test_coordinates_and_named_indexes_become_columns():
    dataset = xr.Dataset({"u": (("t", "x"), [[1.0, 2.0]])}, coords={"t": [5.0], "x": [0.0, 1.0]})
    np.testing.assert_array_equal(read_table(dataset, NAMES)[NAMES], [[5, 0, 1], [5, 1, 2]])
    pd.testing.assert_frame_equal(read_table(CLEAN.set_index("t"), NAMES), CLEAN)


def test_written_table_reads_back_to_full_precision(tmp_path):
    table = pd.DataFrame({"t": [np.pi, 1e-300], "u": [1 / 3 - 2e-9j, 2j]})
    write_table(table, tmp_path / "out.csv")
    back = read_table(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(back, table, rtol=1e-15, atol=0)


def test_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(self, path, **options):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "out.csv"
    path.write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    with pytest.raises(DataError, match="No space"):
        write_table(CLEAN, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
