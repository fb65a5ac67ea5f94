"""A fit, described for a person."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from epgp.api.checks import Checks
from epgp.api.parameters import bound_cautions, units_of
from epgp.api.sources import every_source
from epgp.inference.fitted import Fitted
from epgp.labels import EPOCH_OF
from epgp.model.noise import SHARED_KINDS
from epgp.printable import printable
from epgp.problem.estimates import Estimate
from epgp.problem.readings import count_readings
from epgp.settings import MOST_NAMED
from epgp.tables.dates import describe_position
from epgp.tables.readings import shortened


def _equations(fitted: Fitted) -> Iterator[str]:
    approximate = {text.rsplit(" [", 1)[0] for text, _ in fitted.residuals}
    approximate |= {text for text, _ in fitted.residuals}
    for text in fitted.system.pde.exact_equations:
        yield from [text + ": exact" * bool(approximate)] * (text not in approximate)
    for text, residual in fitted.residuals:
        yield f"{text}: approximate, relative residual {residual:.1e} at fresh points"


def _coefficients(fitted: Fitted) -> Iterator[str]:
    learned, found = fitted.system.pde.learned, fitted.coefficients
    units = dict(zip(learned, units_of(fitted, learned), strict=True)) if learned else {}
    for name, estimate in fitted.estimates.items():
        if name not in learned:
            yield f"{name} = {estimate.value:.6g} (given)"
        elif np.isfinite(estimate.std):
            text = " ".join(filter(None, [f"{name} = {estimate}", units[name], "(learned)"]))
            yield ", ".join([text, *bound_cautions(fitted, name)])
        else:
            yield f"{name} is not determined by these data"
    if found and found.combinations:
        ratios = all("/" in text for text, _ in found.combinations)
        listed = ", ".join(f"{text} = {estimate}" for text, estimate in found.combinations)
        yield f"only {'ratios' if ratios else 'combinations'} are determined: {listed}"
    yield from found.notes if found else ()


def _inputs(fitted: Fitted) -> Iterator[str]:
    pde, labels = fitted.system.pde, fitted.labels
    variable = pde.variables[pde.input_axis]
    for name, own in pde.inputs.items():
        parts = [own.style + " (given)" * bool(own.stated), f"{len(own.times)} samples"]
        parts += [f"noise {own.noise:.3g} (given)"] * bool(own.noise)
        if count := len(own.gaps):
            place = own.gaps[np.diff(own.times)[own.gaps].argmax()]
            start, end = (describe_position(labels, variable, t) for t in own.times[place:][:2])
            gaps = f"{count} gaps, the longest" if count > 1 else "a gap"
            parts.append(f"{gaps} from {start} to {end}")
        yield f"{name}: {', '.join(parts)}"


def _units(fitted: Fitted) -> Iterator[str]:
    labels = fitted.labels
    if stated := [(name, unit) for name, unit in labels.units if unit and EPOCH_OF not in name]:
        yield ", ".join(
            f"{name} in {'s (from dates, in UTC)' if labels.is_dated(name) else unit}"
            for name, unit in stated
        )
    yield from (f"{name}: {epoch}" for name, epoch in labels.units if EPOCH_OF in name)
    if labels.conversions:
        yield f"converted {', '.join(labels.conversions)}"


def _shared_errors(fitted: Fitted) -> Iterator[str]:
    texts = "offsets of about {:.2g}", "gains of 1 ± {:.2g}", "a drift of about {:.2g}"
    for kind, text in zip(SHARED_KINDS, texts, strict=True):
        for name, size in fitted.shared_errors(kind).items():
            yield f"{name}: {text.format(size)} (learned)"


def _sources(fitted: Fitted) -> Iterator[str]:
    for source in (own for own in every_source(fitted) if own.kind != "stated"):
        parts = zip(fitted.system.pde.variables, source.place, source.place_std, strict=True)
        yield f"a {source.kind} at " + ", ".join(f"{v} = {Estimate(*own)}" for v, *own in parts)


def _misfit(fitted: Fitted) -> Iterator[str]:
    if sizes := ", ".join(f"{name} by {size:.2g}" for name, size in fitted.misfit):
        yield f"the law is only nearly true: its solutions miss {sizes}"
        yield "the deviations include this" if fitted.relaxed else "the mean follows the data there"


def _outliers(checks: Checks) -> Iterator[str]:
    fitted, labels = checks.fitted, checks.fitted.labels
    if is_left_out := bool(fitted.request and "wild" in fitted.request.errors.kinds):
        wild = checks.wild
    else:
        wild = checks.residuals.query("outlier")
    has_tables = any(block.table for block in (*fitted.measured, *fitted.wild))
    names = wild["sensor"].fillna(wild["quantity"]) if labels.widths else wild["quantity"]
    places = [
        f"row {row + 1}" + f" of table {number + 1}" * has_tables + f" ({name})"
        for number, row, name in zip(wild["table"], wild["row"], names, strict=True)
    ]
    if places:
        left_out = "; left out of the fit" * is_left_out
        yield f"{shortened(places, MOST_NAMED)}, counting from 1{left_out}"


def summary_rows(checks: Checks, noise: dict[str, float]) -> list[tuple[str, str]]:
    """Pairs of a heading and a sentence."""
    fitted = checks.fitted
    pde, frame, labels = fitted.system.pde, fitted.system.frame, fitted.labels
    learned = fitted.deviations("learned")
    ranges = (
        f"{name} from {describe_position(labels, name, low)} "
        f"to {describe_position(labels, name, high)}"
        for name, low, high in zip(pde.variables, *frame.box, strict=True)
    )
    sections = {
        "Equations": _equations(fitted),
        "Coefficients": _coefficients(fitted),
        "Inputs": _inputs(fitted),
        "Domain": [", ".join(ranges)],
        "Shapes": (
            f"{name}: {own.smoothed} short segments are taken for smooth curves"
            for name, own in pde.shapes.items()
            if own.smoothed
        ),
        "Units": _units(fitted),
        "Conditions": fitted.condition_notes,
        "Missed": fitted.complaints,
        "Data": [f"{fitted.count + count_readings(fitted.wild)} readings"],
        "Left out": [shortened(fitted.ignored, MOST_NAMED)] if fitted.ignored else [],
        "Not measured": [shortened(labels.fills, MOST_NAMED)] if labels.fills else [],
        "Noise": (
            f"{name}: {deviation:.3g} ({'learned' if name in learned else 'given'})"
            for name, deviation in noise.items()
        ),
        "Sensors": _shared_errors(fitted.fullest),
        "Sources": _sources(fitted),
        "Misfit": _misfit(fitted),
        "Method": (fitted.method, *fitted.notes),
        "Log evidence": [f"{fitted.log_evidence:.1f}"] * bool(fitted.count),
        "Check": checks.verdicts,
        "Outliers": _outliers(checks) if fitted.count else (),
    }
    return [(heading, printable(line)) for heading, lines in sections.items() for line in lines]


def summarise(rows: Sequence[tuple[str, str]]) -> str:
    lines, previous = [], ""
    for heading, sentence in rows:
        lines.append(f"{heading if heading != previous else '':<14}{sentence}")
        previous = heading
    return "\n".join(lines)
