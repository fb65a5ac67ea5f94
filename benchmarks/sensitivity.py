"""Which tuned numbers matter? Each group is halved and doubled, on the same random trials.

python -m benchmarks.sensitivity [GROUP ...] [--seeds FIRST LAST] [--suites SUITE ...]

A group is one of GROUPS, or a pattern for constants, such as "search.lines.*" or "*.DRAWS". The
source is copied with those numbers changed. Without a group, the tuned numbers are only counted.
"""

from __future__ import annotations

import ast
import multiprocessing
import shutil
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.reporting import show

SOURCE = Path(__file__).parent.parent / "src"
SUITES = ("fields", "records", "sensors", "rates", "mixed", "constants", "driven")
GROUPS = {
    "tolerances": "precision.*",
    "steps": "settings.*_STEPS",
    "points": "settings.*_POINTS settings.DRAWS",
    "scans": "settings.PER_DECADE settings.STARTS settings.SCAN_ROWS",
    "significance": "settings.*_DEVIATIONS settings.TIED_NATS settings.CLEAR_NATS "
    "settings.DECISIVE_NATS settings.UNLIKELY",
    "rows": "settings.FIRST_ROWS settings.CONTEST_ROWS settings.CONDITION_ROWS settings.CURVE_ROWS",
    "features": "settings.*_FEATURES settings.DESIGN_ENTRIES",
    "prices": "settings.*_PRICE",
    "effort": "settings.TOLERANCE settings.FLOPS_PER_NAT settings.HOPE* settings.ROUGH_NATS "
    "settings.USUAL_NATS settings.CLOSE_NATS",
    "doubt": "settings.*_VARIANCE settings.*_POWER settings.CHANCE_NATS settings.SPARSE_LINES",
}
# A trial has moved if its error or its deviation changes by this factor.
MOVED = 1.25


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def _structural(tree: ast.AST) -> Iterator[ast.AST]:
    """The parts of a module whose numbers are indices, axes or exponents."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            yield from filter(_is_number, parts)
        elif isinstance(node, ast.keyword) and node.arg in ("axis", "stacklevel", "maxsize"):
            yield node.value
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            yield from filter(_is_number, [node.right])
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "transpose":
            yield from node.args


def counts(source: Path) -> tuple[int, int, int]:
    """Lines; and numbers other than 0, ½, 1 and 2, in named constants and inline."""
    lines = named = inline = 0
    for path in source.rglob("*.py"):
        tree = ast.parse(text := path.read_text())
        lines += text.count("\n")
        skipped = {node for part in _structural(tree) for node in ast.walk(part)}
        for statement in tree.body:
            numbers = (n for n in ast.walk(statement) if _is_number(n) and n not in skipped)
            found = sum(own.value not in (0, 0.5, 1, 2) for own in numbers)
            is_named = isinstance(statement, ast.Assign | ast.AnnAssign)
            named, inline = named + found * is_named, inline + found * (not is_named)
    return lines, named, inline


def _constants(tree: ast.Module) -> Iterator[tuple[str, ast.Constant]]:
    """The name and the node of each constant that is a plain number, or a tuple of them."""
    for statement in (own for own in tree.body if isinstance(own, ast.Assign)):
        names, values = statement.targets[0], statement.value
        is_several = isinstance(names, ast.Tuple) and isinstance(values, ast.Tuple)
        pairs = zip(names.elts, values.elts, strict=True) if is_several else [(names, values)]
        for name, value in pairs:
            nodes = value.elts if isinstance(value, ast.Tuple) else [value]
            yield from ((ast.unparse(name), node) for node in nodes if _is_number(node))


def scale(source: Path, patterns: Sequence[str], factor: float) -> int:
    """Multiply the constants that match by a factor, in place. Return how many there are."""
    changed = 0
    for path in (source / "epgp").rglob("*.py"):
        module = ".".join(path.relative_to(source / "epgp").with_suffix("").parts)
        tree, before = ast.parse(path.read_text()), changed
        for name, node in _constants(tree):
            if any(fnmatch(f"{module}.{name}", pattern) for pattern in patterns):
                value = node.value * factor
                node.value = int(np.ceil(value)) if isinstance(node.value, int) else value
                changed += 1
        if changed > before:
            path.write_text(ast.unparse(tree))
    return changed


def _scores(source: Path, suites: Sequence[str], seeds: range) -> pd.DataFrame:
    sys.path.insert(0, str(source))
    from benchmarks.trials import scores  # This loads epgp, which must come from `source`.

    def scored(suite: str, seed: int) -> pd.DataFrame:
        try:
            return scores(suite, [seed])
        except Exception:  # A share that is doubled past 1, say, may break anything.
            return pd.DataFrame({"beyond": 1.0}, [seed])

    return pd.concat({(suite, n): scored(suite, n) for suite in suites for n in seeds})


def _trials(source: Path, suites: Sequence[str], seeds: range) -> pd.DataFrame:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        table = pool.submit(_scores, source, suites, seeds).result()
    return table.assign(deviation=table["width"] * table["error"], wrong=table["beyond"] > 0.1)


def _rows(groups: Sequence[str], suites: Sequence[str], seeds: range) -> Iterator[str]:
    usual, compared = _trials(SOURCE, suites, seeds), ["error", "deviation"]
    yield f"as it is | | | {usual['wrong'].sum()} | of {len(usual)} | | |"
    for group in groups:
        for factor in (0.5, 2):
            with tempfile.TemporaryDirectory() as folder:
                source = shutil.copytree(SOURCE, Path(folder) / "src")
                if not (count := scale(source, GROUPS.get(group, group).split(), factor)):
                    raise SystemExit(f"No constant matches {group}.")
                found = _trials(source, suites, seeds)
            changes = np.log(found[compared] / usual[compared]).replace(-np.inf, np.nan)
            moved = (~(changes.abs() < np.log(MOVED))).any(axis=1).sum()
            ratios = *np.exp(changes.mean()), found["seconds"].sum() / usual["seconds"].sum()
            cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
            yield f"{group} | {count} | {factor} | {found['wrong'].sum()} | {moved} | {cells}"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--seeds", nargs=2, type=int, default=(300, 303), metavar=("FIRST", "LAST"))
    parser.add_argument("--suites", nargs="+", default=SUITES)
    parser.add_argument("--count", type=Path, default=SOURCE, help="the source to count in")
    options = parser.parse_args()
    print("{} lines, with {} named numbers and {} inline".format(*counts(options.count)))
    if options.groups:
        header = "Group | Numbers | Factor | Wrong | Moved | Error | Deviation | Time"
        rows = _rows(options.groups, options.suites, range(*options.seeds))
        show("Ratios to the fits as they are", header, rows)


if __name__ == "__main__":
    main()
