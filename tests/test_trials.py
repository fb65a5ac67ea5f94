"""A few of the benchmarks' random problems."""

from benchmarks.trials import scores


def test_oscillators_get_their_coefficients():
    table = scores("rates", range(12))
    assert not table["beyond"].any()
    assert table["error"].median() < 1e-3
    assert table["width"].median() < 3
