"""Recover a random solution of each system in a file of records, from exact points.

python -m benchmarks.generality RECORDS.json [NAME ...] [--points 150]

A solution is the real part of one exponential per multiplier. It is built from the record's own
varieties and multipliers, which Macaulay2 computed, so `epgp`'s algebra has no part in the truth.
"""

from __future__ import annotations

import argparse
import ast
import json
import operator
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import epgp
from benchmarks.problems import scatter
from benchmarks.scoring import Problem
from benchmarks.truths import Solution

Record = Mapping[str, Any]
Polynomials = Callable[[np.ndarray], np.ndarray]

TARGET = 1e-3
# Macaulay2 did not finish it, and a numerical kernel would miss nearly all of its multipliers.
SKIPPED = {"binomial_amult207"}

_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}


@cache
def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _evaluate(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(int() as number):
            return float(number)
        case ast.Name(name):
            return values[name]
        case ast.UnaryOp(operation, operand):
            return _OPERATIONS[type(operation)](_evaluate(operand, values))
        case ast.BinOp(left, operation, right):
            return _OPERATIONS[type(operation)](_evaluate(left, values), _evaluate(right, values))
    raise ValueError(f"{ast.unparse(node)} is not a polynomial")


def _polynomials(
    record: Record, texts: list[str], z: np.ndarray, points: pd.DataFrame | None = None
) -> np.ndarray:
    """The texts at frequency z: shape (texts,), or (points, texts) if they depend on position."""
    values = {f"d{name}": part for name, part in zip(record["variables"], z, strict=True)}
    if points is None:
        return np.array([_evaluate(_parse(text), values) for text in texts], dtype=complex)
    values |= {name: points[name].to_numpy() for name in record["variables"]}
    return np.column_stack([np.ones(len(points)) * _evaluate(_parse(t), values) for t in texts])


def _matrix(record: Record, z: np.ndarray) -> np.ndarray:
    return np.array([_polynomials(record, row, z) for row in record["matrix"]])


def _newton(equations: Polynomials, z: np.ndarray) -> np.ndarray | None:
    """A nearby zero of the equations, by steps of least length."""
    if not equations(z).size:
        return z
    for _ in range(50):
        probes = 1e-6 * np.eye(len(z))
        jacobian = np.column_stack([(equations(z + h) - equations(z - h)) / 2e-6 for h in probes])
        step = np.linalg.lstsq(jacobian, equations(z), rcond=1e-8)[0]
        z = z - step
        if np.linalg.norm(step) < 1e-13:
            return z if np.linalg.norm(equations(z)) < 1e-9 else None
    return None


def _frequency(equations: Polynomials, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Of several random points on a variety, the one whose coordinates are nearest to size 1."""

    def distance_from_unit_size(z: np.ndarray) -> float:
        sizes = np.abs(z)
        return float(np.abs(np.log(sizes[sizes > 1e-9])).max(initial=0))

    starts = np.exp(2j * np.pi * rng.random((8, dimension)))
    zeros = [z for start in starts if (z := _newton(equations, start)) is not None]
    return min(zeros, key=distance_from_unit_size)


def _exponentials(
    record: Record, rng: np.random.Generator
) -> list[Callable[[pd.DataFrame], np.ndarray]]:
    """Complex solutions B(x, z) exp(z x), each giving an array of shape (points, unknowns)."""
    variables = record["variables"]

    def term(multiplier: Callable[..., np.ndarray], z: np.ndarray, points: pd.DataFrame) -> Any:
        return multiplier(z, points) * np.exp(points[variables].to_numpy() @ z)[:, None]

    def kernel(z: np.ndarray, points: pd.DataFrame) -> np.ndarray:
        return np.linalg.svd(_matrix(record, z))[2][-1].conj()

    def determinant(z: np.ndarray) -> np.ndarray:
        return np.atleast_1d(np.linalg.det(_matrix(record, z)))

    if record["components"] is None:
        return [partial(term, kernel, _frequency(determinant, len(variables), rng))]
    return [
        partial(
            term,
            partial(_polynomials, record, multiplier),
            _frequency(partial(_polynomials, record, component["generators"]), len(variables), rng),
        )
        for component in record["components"]
        for multiplier in component["multipliers"]
    ]


def _unit_box(record: Record) -> dict[str, tuple[float, float]]:
    return dict.fromkeys(record["variables"], (0.0, 1.0))


def random_solution(record: Record, rng: np.random.Generator) -> Solution:
    """A real solution in which each multiplier has a random phase and an equal share."""
    terms = _exponentials(record, rng)
    probe = scatter(rng, 200, _unit_box(record))
    sizes = np.array([np.sqrt(np.mean(np.abs(term(probe)) ** 2)) for term in terms])
    weights = np.exp(2j * np.pi * rng.random(len(terms))) / sizes

    def solution(points: pd.DataFrame) -> pd.DataFrame:
        total = sum(weight * term(points) for weight, term in zip(weights, terms, strict=True))
        return pd.DataFrame(np.real(total), columns=record["unknowns"])

    return solution


def build(record: Record, size: int = 150, seed: int = 0) -> Problem:
    rng = np.random.default_rng(seed)
    solution, box = random_solution(record, rng), _unit_box(record)
    points, sensors = scatter(rng, 500, box), scatter(rng, size, box)
    pde = epgp.PDE(record["equations"], variables=record["variables"], unknowns=record["unknowns"])
    data = sensors.join(solution(sensors))
    return Problem(record["name"], pde, data, box, (), points, solution(points), True, TARGET)


def load_records(path: str | Path) -> dict[str, Record]:
    """The records that have a non-zero solution to recover, by name."""
    records = json.loads(Path(path).read_text(encoding="utf-8"))
    return {r["name"]: r for r in records if r["components"] != [] and r["name"] not in SKIPPED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--points", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    if not options.records.is_file():
        parser.error(f"{options.records} is missing")
    records = load_records(options.records)
    if strangers := [name for name in options.names if name not in records]:
        parser.error(f"no record {', '.join(strangers)}; choose from {', '.join(records)}")

    names, met = options.names or list(records), 0
    print(f"{'system':32} {'error':>9} {'fit, s':>8}")
    for name in names:
        try:
            problem = build(records[name], options.points, options.seed)
            start = time.perf_counter()
            posterior = problem.fit()
            seconds = time.perf_counter() - start
            error = problem.error(posterior)
        except epgp.EPGPError as refusal:
            print(f"{name:32} refused: {refusal}", flush=True)
            continue
        met += error <= TARGET
        verdict = "met" if error <= TARGET else "MISSED"
        print(f"{name:32} {error:9.1e} {seconds:8.2f}  {verdict}", flush=True)
    print(f"{met} of {len(names)} systems are within {TARGET:g} from {options.points} points")


if __name__ == "__main__":
    main()
