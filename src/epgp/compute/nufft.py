"""Sums of plane waves at scattered points, by FINUFFT's transforms."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.compute.atoms import Atoms, real_columns, real_products
from epgp.compute.blas import product, spare_threads
from epgp.compute.features import tiles
from epgp.precision import TINY
from epgp.settings import TILE_ENTRIES

# The best that FINUFFT attains, and the rounding of a phase for each radian.
_FINEST_ACCURACY, _ROUNDING = 2e-14, 2.0**-53
# A transform with a larger grid is split, to bound its memory.
_MOST_CELLS = 2e7
# A transform cannot be interrupted, so none is given more points than this.
_MOST_POINTS = 1 << 21


def _spans(points: Array) -> Array:
    return np.array([np.ptp(column) for column in points.T])


def attainable_accuracy(spans: Array, bandwidths: Array) -> float:
    """The least relative error of a transform between two boxes with these sides.

    FINUFFT's manual bounds it by the rounding unit times the space-bandwidth product, which is the
    condition number. Asked for less, versions from 2.6 on raise, and earlier ones miss silently.
    """
    return _FINEST_ACCURACY + _ROUNDING * float(spans @ bandwidths)


def _cells(spans: Array, bandwidths: Array, accuracy: float) -> float:
    """About the size of FINUFFT's grid for a transform between two boxes with these sides."""
    sides = 2 * (spans * bandwidths / np.pi + 2 * (2 - np.log10(accuracy)))
    return float(np.prod(sides[spans > 0]))


def transform_cost(points: Array, reach: Array, others: int, accuracy: float) -> float:
    """The cost in BLAS operations of a transform between the points and `others` frequencies of at
    most `reach`."""
    spans, width = _spans(points), 2 - np.log10(accuracy)
    if not 1 <= (axes := np.count_nonzero(spans)) <= 3:
        return np.inf
    cells = _cells(spans, 2 * reach, accuracy)
    # Each part of a transform that is split takes the whole of its smaller side.
    count = max(len(points), others) + min(len(points), others) * max(cells / _MOST_CELLS, 1)
    return float(count * (15 * width**axes + 5e3) + 1500 * cells + 2e8)


def _transform(sources: Array, strengths: Array, targets: Array, accuracy: float) -> Array:
    """Σ strengths·exp(i·source·target) for each target, as near to `accuracy` as can be."""
    import finufft

    # An axis on which either side has one value only contributes a phase.
    spans, bandwidths = _spans(sources), _spans(targets)
    if _cells(spans * (bandwidths > 0), bandwidths, accuracy) > _MOST_CELLS:
        return _in_halves(sources, strengths, targets, accuracy)
    fixed_sources, fixed_targets = spans == 0, bandwidths == 0
    if fixed_targets.any():
        strengths = strengths * np.exp(1j * (sources @ (targets[0] * fixed_targets)))
    fixed_sources &= ~fixed_targets
    axes = np.flatnonzero(~fixed_sources & ~fixed_targets)
    sums = np.full(len(targets), strengths.sum(), dtype=complex)
    if len(axes):
        threads = max(spare_threads(), 1)
        accuracy = max(accuracy, attainable_accuracy(spans, bandwidths))
        plan = finufft.Plan(3, len(axes), eps=accuracy, isign=1, nthreads=threads, upsampfac=2.0)
        plan.setpts(
            **{name: sources[:, axis].copy() for name, axis in zip("xyz", axes, strict=False)},
            **{name: targets[:, axis].copy() for name, axis in zip("stu", axes, strict=False)},
        )
        sums = plan.execute(np.ascontiguousarray(strengths, dtype=complex))
    if fixed_sources.any():
        sums *= np.exp(1j * (targets @ (sources[0] * fixed_sources)))
    return sums


def _in_halves(sources: Array, strengths: Array, targets: Array, accuracy: float) -> Array:
    """A transform whose grid would be too large, with the box of its larger side cut in two."""
    axis = np.argmax(_spans(sources) * _spans(targets))
    cut = max(sources, targets, key=len)[:, axis]
    is_low = cut < (cut.min() + cut.max()) / 2
    sums = np.zeros(len(targets), dtype=complex)
    for own in (is_low, ~is_low):
        if len(sources) >= len(targets):
            sums += _transform(sources[own], strengths[own], targets, accuracy)
        else:
            sums[own] = _transform(sources, strengths, targets[own], accuracy)
    return sums


def fourier_coefficients(angles: Array, values: Array, counts: Array) -> Array:
    """Σ values·exp(−i·k·angles) for the whole k from −counts to counts, to a few digits."""
    import finufft

    plan = finufft.Plan(1, tuple(map(int, 2 * counts + 1)), eps=1e-4, isign=-1, nthreads=1)
    plan.setpts(*(np.ascontiguousarray(column % (2 * np.pi)) for column in angles.T))
    return np.asarray(plan.execute(values.astype(complex)))


def harmonic_sums(numbers: Array, amplitudes: Array, angles: Array) -> Array:
    """Re Σ amplitudes (K, q)·exp(i·number·angle) for whole numbers from 0, of shape (q, angles)."""
    import finufft

    half = int(numbers.max()) // 2 + 1
    modes = np.zeros((amplitudes.shape[1], 2 * half), dtype=complex)
    modes[:, numbers] = amplitudes.T
    accuracy = _FINEST_ACCURACY + 8 * _ROUNDING * half
    plan = finufft.Plan(2, (2 * half,), len(modes), eps=accuracy, isign=1, nthreads=1)
    plan.setpts(angles % (2 * np.pi))
    return np.asarray((plan.execute(modes) * np.exp(1j * half * angles)).real)


def wave_field(waves: Array, amplitudes: Array, points: Array, accuracy: float) -> Array:
    """Re Σ amplitudes (K, q)·exp(i·waves·x), of shape (q, points)."""
    sizes = np.abs(amplitudes).sum(axis=0) + TINY
    field = np.empty((len(sizes), len(points)))
    # With its conjugate terms a field is real, so one transform carries two.
    both = np.vstack([waves, -waves])
    halves = np.vstack([amplitudes, amplitudes.conj()]) / (2 * sizes)
    for tile in tiles(len(points), 1, _MOST_POINTS):
        for row in range(0, len(sizes), 2):
            count = min(2, len(sizes) - row)
            strengths = halves[:, row : row + count] @ np.array([1, 1j])[:count]
            sums = _transform(both, strengths, points[tile], accuracy)
            field[row : row + count, tile] = (sums.real, sums.imag)[:count]
    field *= sizes[:, None]
    return field


def _real_transforms(
    points: Array, strengths: list[Array], targets: list[Array], accuracy: float
) -> list[Array]:
    """The transforms of one or two sets of real strengths, each at its own targets, in one."""
    sizes = [np.abs(own).max() + TINY for own in strengths]
    packed = np.zeros(len(points), dtype=complex)
    for own, size, unit in zip(strengths, sizes, (1, 1j), strict=False):
        packed += own * (unit / size)
    joined = np.vstack(targets)
    ahead, behind = _transform(points, packed, np.vstack([joined, -joined]), accuracy).reshape(
        2, -1
    )
    split = len(targets[0])
    parts = ((ahead + behind.conj())[:split] / 2, (ahead - behind.conj())[split:] / 2j)
    return [part * size for part, size in zip(parts, sizes, strict=False)]


def _envelopes(atoms: Atoms) -> list[Array]:
    """Sets of atoms that differ only by a plane wave."""
    keys = np.hstack([atoms.frequencies.real, atoms.exponents]) + 0.0
    labels = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(labels == label) for label in range(labels.max(initial=-1) + 1)]


def products_cost(atoms: Atoms, points: Array, readings: int, accuracy: float) -> float:
    plain = atoms.is_plain
    reach, rest = np.abs(atoms.frequencies.imag).max(axis=0), int((~plain).sum())
    # Sums and differences of two frequencies span four times their reach.
    if accuracy < attainable_accuracy(_spans(points), 4 * reach) or not plain.any():
        return np.inf
    count = (len(_envelopes(atoms.take(~plain))) + readings + 1) // 2
    waves = transform_cost(points, 2 * reach, int(plain.sum() * (plain.sum() + 4 * rest)), accuracy)
    beside = count * transform_cost(points, 2 * reach, 0, accuracy)
    return waves + beside + len(points) * rest * (4 * rest + 1000)


def _among_waves(waves: Array, points: Array, strengths: Array, accuracy: float) -> Array:
    first, second = np.triu_indices(len(waves))
    targets = np.vstack([waves[first] + waves[second], waves[first] - waves[second]])
    # The strengths are real, so half the space of frequencies is enough, on half the grid.
    is_turned = targets[:, np.argmax(_spans(targets) * _spans(points))] < 0
    targets[is_turned] *= -1
    found = _transform(points, strengths, targets, accuracy)
    sums, differences = np.conjugate(found, out=found, where=is_turned).reshape(2, -1)
    plain, conjugated = np.empty((2, len(waves), len(waves)), dtype=complex)
    plain[first, second] = plain[second, first] = sums
    conjugated[second, first], conjugated[first, second] = differences.conj(), differences
    return real_products(plain, conjugated)


def wave_products(
    atoms: Atoms, points: Array, weights: Array, values: Array, accuracy: float
) -> tuple[Array, Array]:
    """AᵀA and Aᵀ·valuesᵀ, where A holds the atoms' real columns with rows times `weights`.

    The product of two plane waves is a plane wave, so one type-3 transform gives all of theirs. Any
    other atom is a plane wave times an envelope, which joins the weights and costs half a
    transform.
    """
    plain, rest = np.flatnonzero(atoms.is_plain), np.flatnonzero(~atoms.is_plain)
    waves, others, squares = atoms.frequencies[plain].imag, atoms.take(rest), weights**2
    here, there, size = real_columns(plain), real_columns(rest), 2 * len(atoms)
    whole = np.zeros((size, size + len(values)))
    whole[np.ix_(here, here)] = _among_waves(waves, points, squares, accuracy)
    late = np.append(there, size + np.arange(len(values)))
    for tile in tiles(len(points) * bool(len(rest)), 2 * len(rest), TILE_ENTRIES):
        columns = others.at(points[tile]).view(float) * weights[tile, None]
        whole[np.ix_(there, late)] += product(columns.T, np.hstack([columns, values[:, tile].T]))

    def inputs(job: int | Array) -> tuple[Array, Array]:
        if isinstance(job, int):
            return weights * values[job], waves
        envelope = Atoms(others.frequencies[job[:1]].real + 0j, others.exponents[job[:1]])
        own = others.frequencies[job].imag
        targets = np.stack([waves[:, None] + own, waves[:, None] - own])
        return squares * envelope.at(points)[:, 0].real, targets.reshape(-1, points.shape[1])

    jobs: list[int | Array] = [*range(len(values)), *_envelopes(others)]
    for pair in (jobs[start : start + 2] for start in range(0, len(jobs), 2)):
        strengths, targets = map(list, zip(*map(inputs, pair), strict=True))
        found = _real_transforms(points, strengths, targets, accuracy)
        for job, sums in zip(pair, found, strict=True):
            if isinstance(job, int):
                whole[here, size + job] = sums.view(float)
            else:
                block = real_products(*sums.reshape(2, len(waves), len(job)))
                whole[np.ix_(here, real_columns(rest[job]))] = block
                whole[np.ix_(real_columns(rest[job]), here)] = block.T
    return whole[:, :size], whole[:, size:]
