"""A grammar of small problems: equations, conditions, tables and options, sensible or not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import epgp

# Equations by their variables. A and B stand for coefficients.
SYSTEMS = {
    "t": [
        "u_t = A*u",
        "u_tt + A*u_t + B*u = 0",
        "u_t = A*v; v_t = B*u",
        "u_tt + A*u = v",
        "u_t = A*u*(1 - u)",
        "u_tt + A*sin(u) = 0",
        "t*u_t = A*u",
        "u_t = A*sqrt(u)",
        "u_t = A*u + B*cos(3*t)",
        "u_t = v; u = A*v",
    ],
    "x": ["u_xx = 0", "u_xx + A*u = 0", "A*u_xxxx = B*u", "(K*u_x)_x = 0", "u_xx = A*u*u_x"],
    "t x": [
        "u_t = A*u_xx",
        "u_tt = A*u_xx",
        "u_t + A*u_x = 0",
        "u_t = A*u_xx + B*u_x",
        "u_t = A*v_x; v_t = B*u_x",
        "i*u_t = A*u_xx",
        "u_t = (K*u_x)_x",
        "u_t = 0",
    ],
    "x y": [
        "u_xx + u_yy = 0",
        "u_xx + A*u_yy + B*u = 0",
        "u_x + A*v_y = 0",
        "u_x = v_y; u_y = -v_x",
        "u_xx + u_yy = v",
        "u_xy = 0",
        "u_xx + u_yy = A*delta(x - 0.3, y - 0.4)",
    ],
}
NUMBERS = ["1", "1", "2", "0.3", "0.3", "-1", "0", "1e-6", "1e4"]
FORMULAS = ["0", "0", "N", "N", "N*X", "sin(N*X)", "exp(-X^2)", "N*X^2"]
ROUGH_FORMULAS = ["abs(X - 0.5)", "step(X - 0.3)", "1/X", "log(X)", "exp(N*X)"]


@dataclass
class Problem:
    equations: str
    variables: str
    parameters: dict[str, Any]
    data: pd.DataFrame | None
    options: dict[str, Any]

    def fit(self) -> epgp.Posterior:
        pde = epgp.PDE(self.equations, variables=self.variables, parameters=self.parameters)
        return epgp.fit(pde, self.data, **self.options)


class Grammar:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.variables = self.pick(list(SYSTEMS)).split()
        self.system = self.pick(SYSTEMS[" ".join(self.variables)])
        self.unknowns = [name for name in "uv" if name in self.system]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def maybe(self, chance: float) -> bool:
        return self.rng.random() < chance

    def formula(self) -> str:
        text = self.pick(ROUGH_FORMULAS if self.maybe(0.1) else FORMULAS)
        return text.replace("N", f"({self.pick(NUMBERS)})").replace("X", self.pick(self.variables))

    def quantity(self) -> str:
        name, along = self.pick(self.unknowns), self.pick(self.variables)
        slope = f"{name}_{along}"
        return self.pick([name] * 4 + [slope, slope, slope + along, f"{name} + 2*{slope}"])

    def equations(self) -> tuple[str, dict[str, Any]]:
        text, parameters = self.system, {}
        for name in (name for name in "AB" if name in text):
            is_learned = self.maybe(0.2)
            parameters[name] = epgp.Unknown() if is_learned else float(self.pick(NUMBERS))
        if "K" in text:
            parameters["K"] = {"x < 0.5": 1, "x > 0.5": float(self.pick(NUMBERS))}
        return text + f" + {self.formula()}" * self.maybe(0.25), parameters

    def conditions(self) -> list[str]:
        surfaces = [f"{name} = {end}" for name in self.variables for end in (0, 1)]
        surfaces = [own for own in surfaces if self.maybe(0.2 if own == "t = 1" else 0.7)]
        if self.variables == ["x", "y"] and self.maybe(0.3):
            surfaces = [self.pick(["x^2 + y^2 = 2", "x + y = 2", "x^2 + y^2 = 0.01"])]
        surfaces += [self.pick(surfaces)] if surfaces and self.maybe(0.3) else []
        found = [f"{self.quantity()} = {self.formula()} on {own}" for own in surfaces]
        others = [f"periodic {self.pick(self.variables)} in (0, 1)", "u = 0 at infinity"]
        return found + [own for own in others if self.maybe(0.06)]

    def table(self) -> pd.DataFrame:
        rng, rows = self.rng, self.pick([1, 2, 3, 8, 25, 40])
        places = [rng.random(rows), np.linspace(0, 1, rows), rng.integers(0, 3, rows) / 2]
        table = {
            name: rng.permutation(self.pick([*places, *places, np.full(rows, 0.5)]))
            for name in self.variables
        }
        wave = np.sin(3 * sum(table.values()))
        if self.maybe(0.15):
            table["probe"] = rng.integers(0, self.pick([1, 3, rows]), rows)
        for _ in range(self.pick([1, 1, 2])):
            noisy, spike = rng.normal(wave, 0.05), wave + 1e6 * (np.arange(rows) == 0)
            values = self.pick(
                [wave, noisy, noisy, 0 * wave, 1 + 0 * wave, 1e5 + noisy, spike, 1j + noisy]
            )
            values = values * self.pick([1, 1, 1, 1e-12, 1e12])
            table[self.quantity()] = np.where(rng.random(rows) < 0.05, np.nan, values)
        return pd.DataFrame(table)

    def problem(self) -> Problem:
        equations, parameters = self.equations()
        data = self.table() if self.maybe(0.7) else None
        options = {"conditions": self.conditions() if data is None or self.maybe(0.4) else []}
        if self.maybe(0.7):
            options["domain"] = dict.fromkeys(self.variables, (0, 1))
        choices = {
            "noise": [0, 0.05] if data is not None else [None],
            "method": ["epgp", "s-epgp"],
            "errors": [(), ("offset",), ("drift", "wild")],
            "exact": [False],
            "tolerance": [1e-2],
        }
        options |= {name: self.pick(own) for name, own in choices.items() if self.maybe(0.2)}
        if options.get("method") == "s-epgp" and self.maybe(0.5):
            options["lines"] = self.pick([1, 3])
        if data is not None and "probe" in data:
            options["sensors"] = "probe"
        return Problem(equations, " ".join(self.variables), parameters, data, options)
