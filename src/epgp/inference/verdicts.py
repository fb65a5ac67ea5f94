"""The tests behind the summary's verdict: on residuals, on held-out sensors and against a
baseline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.diagnostics.exactness.causes import place
from epgp.diagnostics.held_out import (
    HeldOut,
    holds_out_groups,
    leave_groups_out,
    leave_one_out,
    residuals,
)
from epgp.diagnostics.residual_tests import APPROXIMATION, Pattern, patterns, tested_groups
from epgp.inference.baseline import baseline_residuals
from epgp.inference.fitted import Fitted
from epgp.model.observations import Observations
from epgp.problem.readings import observe
from epgp.settings import CLEAR_DEVIATIONS, FEW_READINGS
from epgp.solvers.fields import is_record

# Readings on which a fit is cross-validated before it returns.
_CHECKED_ROWS = 400
# A pattern in the residuals counts from this many nats on, and from this size in deviations.
_CLEAR_NATS, _CLEAR_SIZE = 12.0, 0.5
# Shares of a column's variation: of a noise worth doubting, of a misfit or a drift that is too
# large, and of a noise that leaves nothing explained.
_LARGE_NOISE, _LARGE_MISFIT, _NOTHING_EXPLAINED = 0.05, 0.3, 0.85
# In expected deviations: the errors of held-out sensors, and those beside a given noise.
_OVERCONFIDENT, _NOISIER = CLEAR_DEVIATIONS, 2.0
_UNEXPLAINED = "The equation does not explain the data"
_ROUGHER = "The field has detail that the fit does not resolve"


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The tests of one fit. `sensors_at` names the sensors of some of its observations."""

    fitted: Fitted
    sensors_at: Callable[[Array], list[str]]

    @cached_property
    def data(self) -> Observations:
        return self.fitted.fullest.observations()

    def held_out(self, labels: Array | None, most: int) -> tuple[Array, HeldOut]:
        """Some rows, each predicted from those with other `labels`, or else from all the others."""
        fit, data = self.fitted.fullest, self.data
        rows = np.arange(data.size)
        if not fit.spread.series:
            rows, data = data.sampled_rows(most), data.sample(most)
        if labels is None:
            return rows, leave_one_out(fit.spread, data, fit.noise, np.zeros(data.size, dtype=bool))
        return rows, leave_groups_out(fit.spread, data, fit.noise, labels[rows])

    @cached_property
    def _residuals(self) -> Array:
        return residuals(self.fitted.fullest.field, self.data)

    @cached_property
    def _variations(self) -> list[float]:
        """The deviation of each group's readings, before any known part is subtracted."""
        fit = self.fitted.fullest
        data = observe(fit.system, fit.readings, fit.noise.groups) if fit.particular else self.data
        groups = (data.values[data.group == index] for index in range(len(data.groups)))
        return [float(values.std()) if len(values) else 0.0 for values in groups]

    def _absorbed(self, index: int) -> str | None:
        """A complaint if a misfit or a drift is large. Those leave no residuals to test."""
        fit, variation = self.fitted.fullest, self._variations[index]
        group = self.data.groups[index]
        parts = {
            "its solutions miss": dict(fit.misfit),
            "the sensors drift in": fit.shared_errors("drift"),
        }
        for words, sizes in parts.items():
            if (size := sizes.get(group.name, 0)) > _LARGE_MISFIT * variation > 0:
                return (
                    f"{_UNEXPLAINED}: {words} {group.name} by {size:.3g}, where the values vary by "
                    f"{variation:.3g}. Check the equation, any conditions and the units."
                )
        return None

    def _unexplained(self, index: int, rows: Array) -> str | None:
        """A complaint if the residuals exceed the given noise, or are most of the signal."""
        fit, data, variation = self.fitted.fullest, self.data, self._variations[index]
        group, misses = data.groups[index], self._residuals[rows]
        scatter = np.sqrt(np.mean(misses**2 / data.errors(fit.noise).diagonal[rows]))
        if group.kind == "known" and scatter > _NOISIER:
            return (
                f"The residuals of {group.name} are {scatter:.1f} times what the given noise "
                "allows: the noise is larger, or the equation does not explain the data."
            )
        is_open = any(chart.dimension for chart in fit.system.charts) and group.kind == "learned"
        noise = fit.deviations("learned").get(group.name, 0.0)
        if (
            is_open
            and max(noise, _rms(misses) * (not fit.noise.shared)) > _NOTHING_EXPLAINED * variation
        ):
            return (
                f"{_UNEXPLAINED}, or they are too few or too noisy: it takes {noise:.3g} of "
                f"{group.name} for noise, where the values vary by {variation:.3g}. Any source "
                "among the sensors must be in the equation."
            )
        return None

    def _outdone(self, index: int, rows: Array) -> str | None:
        """A complaint if a plain Gaussian process predicts better. On few readings, that test has
        more power than those of the residuals."""
        fit, data, ours = self.fitted.fullest, self.data, _rms(self._residuals[rows])
        if fit.conditions:  # A random source would cover up a condition that is wrong.
            ours = max(ours, dict(fit.misfit).get(data.groups[index].name, 0.0))
        if (
            fit.noise.shared
            or len(rows) > _CHECKED_ROWS
            or not 0 < _LARGE_NOISE * self._variations[index] <= ours
        ):
            return None
        theirs = _rms(baseline_residuals(data.points[rows], data.values[rows]))
        if ours < theirs * (1.15 + CLEAR_DEVIATIONS / np.sqrt(len(rows))):
            return None
        return (
            f"{_UNEXPLAINED}: it leaves {ours:.3g} of {data.groups[index].name}, and a Gaussian "
            f"process that knows no equation predicts it to {theirs:.3g}. Check any conditions "
            "and the units."
        )

    def _pattern(self, found: Pattern) -> str:
        name, axes = self.data.groups[found.group].name, self.fitted.system.pde.variables
        if found.kind == "biased":
            (sensor,) = self.sensors_at(np.array([int(found.value)]))
            return (
                f"The sensor {sensor} reads {name} off by "
                f"{found.size:.1f} deviations throughout. Correct it, or allow `errors` an offset."
            )
        what = "a wave" if found.kind == "tone" else f"a smooth pattern in {', '.join(axes)}"
        detail, held = self.fitted.fullest.detail, "the intervals may be too narrow"
        if detail and name in dict(detail.columns):
            held = "the deviations include what neighbouring readings share of it"
        return (
            f"{_UNEXPLAINED}: the residuals of {name} hold {what}, with "
            f"{min(found.size**2, 1):.0%} of their variance. It was taken for noise, and {held}."
        )

    def _detail(self) -> Iterator[tuple[int | None, str, bool]]:
        """A sentence on each part of the unresolved field: its group, if it has one, and whether
        it is large enough to complain of."""
        fit, data = self.fitted.fullest, self.data
        sizes = dict(fit.detail.columns) if fit.detail else {}
        for index, group in enumerate(data.groups):
            if group.name in sizes and len(rows := np.flatnonzero(data.group == index)):
                size, errors = sizes[group.name], _rms(self._residuals[rows])
                is_large = size > max(_CLEAR_SIZE * errors, APPROXIMATION * self._variations[index])
                cause = f"{_UNEXPLAINED}, or the fit cannot resolve them" if is_large else _ROUGHER
                shared = f"neighbouring readings of {group.name} share a residual of {size:.2g}"
                yield index, f"{cause}: {shared}. The deviations include it.", is_large
        if fit.detail and len(spots := fit.detail.spots):
            where = f"near {place(fit.system, fit.detail.points[spots[0]])}" + ", and elsewhere" * (
                len(spots) > 1
            )
            is_large = fit.detail.sizes[spots[0]] > _LARGE_NOISE * data.fluctuation**0.5
            yield None, f"{_ROUGHER} {where}. The deviations include it.", is_large

    def _patterns(self) -> Iterator[Pattern]:
        strict, fit = self.fitted, self.fitted.fullest
        # A record's bands take up any pattern, so its residuals have none.
        if not is_record(fit.field):
            yield from patterns(self.data, self._residuals, fit.noise)
        # A random source stands in for offsets that were ruled out.
        if strict.relaxed and strict.request and "offset" not in strict.request.errors.kinds:
            data = strict.observations()
            found = patterns(data, residuals(strict.field, data), strict.noise)
            yield from (pattern for pattern in found if pattern.kind == "biased")

    def _overconfidence(self, sensors: Array) -> Iterator[str]:
        rows, held = self.held_out(sensors, _CHECKED_ROWS)
        for index, own in tested_groups(self.data, self._residuals):
            scores = held.scores[np.isin(rows, own) & (sensors[rows] >= 0)]
            if len(scores) and (size := _rms(scores)) > _OVERCONFIDENT:
                yield (
                    f"A sensor that is held out is missed in {self.data.groups[index].name} by "
                    f"{size:.1f} times what the intervals allow. See `cross_validate()`."
                )

    def verdicts(self, sensors: Array) -> tuple[list[str], bool]:
        """Plain sentences, and whether they are complaints. `sensors` labels the observations."""
        fit, data = self.fitted.fullest, self.data
        if fit.count * fit.system.copies < FEW_READINGS:
            return ["There are too few readings to test the equation against."], False
        groups = dict(tested_groups(data, self._residuals))
        found = {index: self._absorbed(index) for index in range(len(data.groups))}
        detail = list(self._detail())
        if not groups and not any(found.values()) and not any(large for *_, large in detail):
            return ["The equation leaves next to nothing of the readings unexplained."], False
        for index, rows in groups.items():
            found[index] = (
                found[index] or self._unexplained(index, rows) or self._outdone(index, rows)
            )
        owned = {(index, is_large) for index, _, is_large in detail}
        for pattern in sorted(self._patterns(), key=lambda pattern: -pattern.nats):
            is_owned = pattern.kind == "smooth" and (pattern.group, True) in owned
            if pattern.nats > _CLEAR_NATS and pattern.size > _CLEAR_SIZE and not is_owned:
                found[pattern.group] = found[pattern.group] or self._pattern(pattern)
        complaints = list(filter(None, found.values()))
        complaints += [text for _, text, is_large in detail if is_large]
        has_sensors = data.has_series and len(np.unique(sensors[sensors >= 0])) > 2
        has_sensors &= holds_out_groups(fit.field)
        if has_sensors and not complaints:
            complaints += self._overconfidence(sensors)
        held = ", and sensors that are held out are predicted within their intervals" * has_sensors
        passed = [text for _, text, _ in detail] or [f"The residuals look like the noise{held}."]
        return complaints or passed, bool(complaints)
