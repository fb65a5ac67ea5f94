"""A few of the benchmarks' random problems."""

from benchmarks.trials import scores


def test_oscillators_get_their_coefficients():
    table = scores("rates", range(12))
    assert not table["beyond"].any()
    assert table["error"].median() < 1e-3
    assert table["width"].median() < 3


def test_fields_are_inside_their_intervals():
    table = scores("fields", range(2))
    assert (table["beyond"] < 0.1).all()
    assert table["width"].median() < 2.5


def test_faulty_sensors_leave_fields_inside_their_intervals():
    table = scores("sensors", range(1))
    assert (table["beyond"] < 0.1).all()
    assert table["error"].median() < 0.05


def test_long_records_are_inside_their_intervals():
    table = scores("records", range(1))
    assert (table["beyond"] < 0.1).all()
    assert table["error"].max() < 0.1


def test_mixed_experiments_are_inside_their_intervals():
    table = scores("mixed", range(2))
    assert (table["beyond"] <= 0.1).all()
    assert table["error"].max() < 0.1


def test_experiments_get_their_constants_as_well_as_the_true_model_does():
    table = scores("constants", range(3, 9))
    assert not table["beyond"].any()
    assert (table["error"] / table["reference"]).median() < 1.3


def test_driven_experiments_get_their_coefficients():
    table = scores("driven", (0, 9, 13))
    assert not table["beyond"].any()
    assert (table["error"] / table["reference"]).median() < 1.3
