"""A fit, described for a person."""

from __future__ import annotations

from epgp.inference.fitted import Fitted


def summary_rows(fitted: Fitted, noise: dict[str, float]) -> list[tuple[str, str]]:
    """Pairs of a heading and a sentence."""
    pde, frame = fitted.system.pde, fitted.system.frame
    learned = fitted.deviations("learned")
    ranges = (
        f"{name} from {centre - scale:.6g} to {centre + scale:.6g}"
        for name, centre, scale in zip(pde.variables, frame.centre, frame.scale, strict=True)
    )
    rows = [("Equation", equation) for equation in pde.equations]
    rows += [("Domain", ", ".join(ranges)), ("Data", f"{fitted.count} readings")]
    if fitted.ignored:
        rows.append(("Left out", ", ".join(fitted.ignored)))
    for name, deviation in noise.items():
        rows.append(
            ("Noise", f"{name}: {deviation:.3g} ({'learned' if name in learned else 'given'})")
        )
    rows += [("Method", fitted.method), *(("Method", note) for note in fitted.notes)]
    rows.append(("Log evidence", f"{fitted.log_evidence:.1f}"))
    return rows


def summarise(fitted: Fitted, noise: dict[str, float]) -> str:
    lines, previous = [], ""
    for heading, sentence in summary_rows(fitted, noise):
        lines.append(f"{heading if heading != previous else '':<14}{sentence}")
        previous = heading
    return "\n".join(lines)
