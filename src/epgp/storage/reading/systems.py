"""The stored equations, with their inputs, shapes and units."""

from __future__ import annotations

from fractions import Fraction

import numpy as np
import sympy

from epgp.basis.frame import Frame
from epgp.basis.system import System
from epgp.equations.inputs import Input
from epgp.equations.shapes import Shape
from epgp.pde import PDE, Unknown
from epgp.storage import schema
from epgp.storage.reading.arrays import MOST_DERIVATIVES, shaped


def read_exact(given: schema.Exact) -> sympy.Expr:
    real, imaginary = map(Fraction, (given, "0") if isinstance(given, str) else given)
    return sympy.Rational(real) + sympy.I * sympy.Rational(imaginary)


def _input(log: schema.Log) -> Input:
    times = shaped(log.times, len(shaped(log.values, -1)))
    if not len(times) or (np.diff(times) <= 0).any():
        raise ValueError("the times of an input are impossible")
    return Input(log.name, log.stated, log.style, times, log.values, log.noise)


def _shape(given: schema.Shape) -> Shape:
    loops = shaped(given.loops, -1)
    powers, is_joint = shaped(given.powers, len(loops), -1) + 0j, shaped(given.is_joint, len(loops))
    shape = Shape(given.name, powers, loops, is_joint, given.smoothed)
    if not (len(loops) and 1 < powers.shape[1] < MOST_DERIVATIVES and (np.diff(loops) >= 0).all()):
        raise ValueError("a shape is impossible")
    gaps, chords = (
        np.abs(shape.ends[1, shape.previous] - shape.ends[0]),
        np.diff(shape.ends, axis=0),
    )
    if gaps.max() > 1e-5 * shape.size or not chords.all():
        raise ValueError("a shape is open")
    return shape


def read_system(document: schema.Document) -> System:
    def learned(value: schema.Learned) -> Unknown:
        bounds = value.bounds and (float(value.bounds[0]), float(value.bounds[1]))
        return Unknown(None if value.guess is None else float(value.guess), bounds)

    given, scaling = document.equations, document.scaling
    parameters = {
        n: learned(v) if isinstance(v, schema.Learned) else read_exact(v)
        for n, v in given.parameters
    }
    pde = PDE(
        given.text,
        variables=given.variables,
        unknowns=given.unknowns,
        parameters=parameters,
        inputs={log.name: _input(log) for log in given.inputs},
    ).with_shapes({own.name: _shape(own) for own in given.shapes})
    pde = (given.is_linear_part and pde.linear_part()) or pde
    centre, widths = (shaped(a, len(pde.variables)) for a in (scaling.centre, scaling.half_widths))
    frame = Frame(centre, widths, shaped(scaling.sizes, len(pde.unknowns)))
    values = shaped(document.coefficients, len(pde.learned))
    return System(pde, frame, values, 1 + scaling.is_complex, radiation=scaling.radiation)
