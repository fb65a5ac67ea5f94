"""The migration from format version 1, whose objects each had a `type`, to version 2."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from epgp.arrays import Array

Node = Any
_TAGS = {"array", "float", "pde", "operator", "fit", "system", "frame", "unknown", "labels"}
_TAGS |= {"feature-field", "exponentials", "kernel-field", "kernel", "gaussian-measure", "probe"}
_TAGS |= {"ellipsoid-measure", "polynomial-matrix", "readings", "noise-group", "coefficients"}
_TAGS |= {"estimate", "alternative"}


def _plain(node: Node, array: Callable[[int], Array]) -> Node:
    """A node with arrays and special numbers in the place of their objects, and without the
    tags."""
    if isinstance(node, list):
        return [_plain(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    if node["type"] not in _TAGS:
        raise ValueError("it holds an object of an unknown type")
    if node["type"] in ("array", "float"):
        return array(node["number"]) if node["type"] == "array" else node["value"]
    return {key: _plain(value, array) for key, value in node.items() if key != "type"}


def _renamed(node: Node, *same: str, **new: str) -> Node:
    return {key: node[old] for key, old in (*zip(same, same, strict=True), *new.items())}


def _blocks(basis: Node, kinds: Node) -> Node:
    names = {
        "multipliers": "coefficients",
        "monomials": "exponents",
        "has_imaginary_parts": "paired",
    }
    return [
        _renamed(block, "frequencies", **names)
        | {"kind": kind.replace("slopes", "jacobian"), "radial": None, "support": None}
        for block, kind in zip(basis, kinds * len(basis) if len(kinds) == 1 else kinds, strict=True)
    ]


def _polynomials(node: Node) -> Node:
    return _renamed(node, "coefficients", monomials="exponents")


def _independent(variances: Array) -> Node:
    return {"variances": variances, "shared": None}


def _process(field: Node) -> Node:
    if "kernel" not in field:
        return _renamed(field, "weights", deviations="scales") | {
            "type": "features",
            "blocks": _blocks(field["basis"], field["kinds"]),
            "kernel": None,
            "functionals": [],
            "values": np.zeros(0),
            "errors": _independent(np.zeros(0)),
            "reduced": np.column_stack([field["design"], field["values"]]),
            "reduced_errors": _independent(np.ones(len(field["values"]))),
        }
    measure, multipliers = field["kernel"]["measure"], _polynomials(field["kernel"]["multipliers"])
    shape = "bessel" if "axes" in measure else "gaussian"
    return _renamed(field, "values", deviations="trend_scales") | {
        "type": "features",
        "errors": _independent(field["variances"]),
        "blocks": _blocks(field["trend"], ["trends"]),
        "kernel": measure | {"type": shape, "multipliers": multipliers},
        "functionals": [p | {"operator": _polynomials(p["operator"])} for p in field["probes"]],
        "reduced": None,
        "reduced_errors": None,
        "weights": None,
    }


def _coefficient_doubt(node: Node) -> Node:
    def mean(other: Node) -> Node:
        blocks, values = _blocks(other["basis"], ["mean"]), other["system"]["values"]
        return {"coefficients": values, "blocks": blocks, "weights": other["weights"]}

    return {
        "covariance": node["covariance"],
        "combinations": [
            (text, found["value"], found["std"]) for text, found in node["combinations"]
        ],
        "shifts": [list(map(mean, pair)) for pair in node["alternatives"]],
        "notes": [],
    }


def _table(block: Node) -> Node:
    same = ("rows", "positions", "operator", "mixing", "values", "deviations")
    number = None if block["table"] < 0 else block["table"]
    return _renamed(block, *same, columns="names") | {"number": number, "sensors": None}


def migrated(model: Node, array: Callable[[int], Array]) -> Node:
    """The document of version 2, with its arrays in place."""
    fit = _plain(model, array)
    system, noise_names = fit["system"], {"column": "name", "treated_as": "kind"}
    scaling = _renamed(system["frame"], "centre", half_widths="scale", sizes="balance")
    report = _renamed(
        fit, "log_evidence", "method", "notes", "condition_notes", reading_count="count"
    )
    report |= _renamed(fit["labels"], "units", "conversions", headers="columns")
    # Version 1 did not record how a prior was to be learned, only whether it was.
    is_given = "its spectrum was given" in fit["notes"]
    options: Node = {"method": "auto", "lines": None, "seed": 0, "exact": True}
    # Its readings were all kept, with independent errors, and stay so in an update.
    options |= {"errors": [], "errors_are_stated": True, "tolerance": None}
    report |= {"warnings": [], "sensor_column": None, "sensor_names": []}
    report |= {"misfit": [], "residuals": []}
    report |= {"header": [], "missing": [], "fill_codes": [], "sensors_per_row": []}
    return {
        "equations": _renamed(
            system["pde"], "variables", "unknowns", "parameters", text="equations"
        ),
        "coefficients": system["values"],
        "coefficient_doubt": fit["coefficients"] and _coefficient_doubt(fit["coefficients"]),
        "scaling": scaling | {"is_complex": {1: False, 2: True}[system["copies"]], "radiation": 1},
        "region": _renamed(fit, "conditions", "inside"),
        "particular_solution": _blocks(fit["offset"], ["source"]),
        "process": _process(fit["field"]),
        "spread": None,
        "noise": [
            _renamed(group, "stated", "scale", "variation", **noise_names)
            | {"log_factor": theta, "offset": None, "drift": None}
            for group, theta in zip(fit["groups"], fit["noise"].tolist(), strict=True)
        ],
        "tables": list(map(_table, fit["readings"])),
        "log_drift_time": None,
        "wild": [],
        "misses": None,
        "sources": [],
        "relaxed": None,
        "options": None if is_given else options,
        "report": report | {"ignored_columns": fit["ignored"]},
    }
