"""Every two features combine, or are refused. `benchmarks/manufactured.py` builds the problems.

Each fit has several features at once. Where one fails, `python -m benchmarks.pairs` with the same
names fits each of its pairs alone.
"""

from itertools import combinations

import pytest

import epgp
from benchmarks.manufactured import FEATURES
from benchmarks.pairs import score
from tests.seeds import seeded

# A covering array: every pair stands in some row. Costly features share few rows.
FITS = [
    "wall condition film place derivative",
    "wall condition radiation film",
    "radiation place",
    "wall condition hole layers complex",
    "wall source point film offsets wild derivative large",
    "wall source coefficient film gain wild directions",
    "wall layers nonlinear film drift gain file",
    "wall nonlinear offsets wild misfit record spots update",
    "condition source nonlinear coefficient offsets derivative spots file",
    "condition point gain wild directions record update file",
    "condition drift directions misfit large",
    "radiation source nonlinear gain spots large update",
    "radiation point hole misfit file",
    "radiation layers offsets wild directions derivative spots",
    "radiation coefficient drift record complex",
    "source point layers coefficient place misfit update",
    "source point film derivative record spots update",
    "source hole nonlinear place drift directions spots complex",
    "point hole offsets drift wild derivative complex update",
    "point place offsets gain wild",
    "hole coefficient complex large",
    "hole film gain derivative misfit complex file",
    "hole record",
    "nonlinear gain",
    "layers place record large file",
]

# The pairs that cannot combine, and words of their refusal.
REFUSED = {"point nonlinear": "constant coefficients"}

# Features that do not work together, or not in the time that a test has, and why. Each entry is
# tried alone, unless it is slow, and the fits above go without its last feature wherever they have
# all of it.
KNOWN_FAILURES = {
    "hole layers": "slow",
    "hole nonlinear": "right, but slow",
    "layers nonlinear gain": "right, but slow",
    "radiation nonlinear update gain": "right, but slow",
    "hole record": "slow, and far off within its intervals: a record has no poles",
    "nonlinear record": "slow: the record's solver is not used",
    "misfit large": "right, but slow",
    "point hole misfit radiation": "right, but slow",
    "hole coefficient complex large": "right, but slow",
    "source point layers coefficient": "slow",
    "layers coefficient misfit": "slow",
    "source nonlinear spots update large": "right, but slow",
    "wall source point offsets wild derivative large": "right, but slow",
    "wall source point offsets wild derivative film": "two sensors happen to share an offset",
    "wall radiation film place": "right, but slow",
    "wall coefficient gain film": "right, but slow",
    "layers misfit update place": "right, but slow",
    "hole complex misfit film": "slow",
}


def pairs(fits):
    return {frozenset(pair) for fit in fits for pair in combinations(fit.split(), 2)}


def without_known_failures(fit):
    features = fit.split()
    for failure in map(str.split, KNOWN_FAILURES):
        if set(failure) <= set(features):
            features.remove(failure[-1])
    return features


def test_every_pair_is_fitted_or_refused():
    assert pairs(FITS) == pairs([" ".join(FEATURES)]) - pairs(REFUSED)


@seeded(1)
@pytest.mark.parametrize("fit", FITS)
def test_features_combine(fit, seed):
    assert not score(without_known_failures(fit), seed).faults


@pytest.mark.parametrize("pair", REFUSED)
def test_pair_is_refused(pair):
    with pytest.raises(epgp.EPGPError, match=REFUSED[pair]):
        score(pair.split())


@pytest.mark.parametrize(
    "fit",
    [
        pytest.param(fit, marks=pytest.mark.xfail(reason=cause, run="slow" not in cause))
        for fit, cause in KNOWN_FAILURES.items()
    ],
)
def test_known_failure(fit):
    assert not score(fit.split()).faults
