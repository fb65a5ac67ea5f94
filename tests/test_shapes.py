"""Outlines from vertices, Shapely, GeoJSON and DXF."""

import ezdxf
import numpy as np
import pytest
import shapely

import epgp
from epgp import PDE, EPGPError
from epgp.tables.shapes.reading import with_shapes
from tests.outlines import random_polygon, write_csv, write_dxf, write_geojson
from tests.seeds import seeded

LAPLACE = PDE("u_xx + u_yy = 0")
pytestmark = pytest.mark.filterwarnings("error::epgp.FitWarning")


def shape_of(source):
    return with_shapes(LAPLACE, {"rim": source}).shapes["rim"]


def assert_right(posterior, points, truth, most):
    field = posterior.predict({"x": points[:, 0], "y": points[:, 1]})
    errors = np.abs(field.mean["u"] - truth(*points.T))
    assert errors.max() < most
    assert np.mean(errors < 3 * field.std["u"] + 1e-14) > 0.95


@seeded(3)
def test_polygons_with_holes_from_files(seed, tmp_path):
    rng = np.random.default_rng(seed)
    loops, value = random_polygon(rng), "exp(x)*cos(y) + log(x^2 + y^2)"
    conditions = [f"u = {value} on rim"]
    if seed % 3 == 0:
        shapes = {
            n: write_csv(tmp_path / f"{n}.csv", v)
            for n, v in zip(("rim", "hole"), loops, strict=True)
        }
        conditions.append(f"u = {value} on hole")
    else:
        write, name = (write_geojson, "a.geojson") if seed % 3 == 1 else (write_dxf, "a.dxf")
        shapes = {"rim": write(tmp_path / name, *loops)}
    epgp.fit(LAPLACE, conditions=conditions, shapes=shapes).save(tmp_path / "a.epgp")
    points = rng.uniform(-1.3, 1.3, (500, 2))
    points = points[shapely.contains_xy(shapely.Polygon(loops[0], loops[1:]), points)]
    assert_right(
        epgp.load(tmp_path / "a.epgp"),
        points,
        lambda x, y: np.exp(x) * np.cos(y) + np.log(x**2 + y**2),
        1e-6,
    )


def test_many_short_segments_are_one_curve():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    ellipse = np.c_[2 * np.cos(angles), np.sin(angles)].round(7)
    torsion = epgp.fit(
        PDE("u_xx + u_yy = -2.5"), conditions="u = 0 on rim", shapes={"rim": ellipse}
    )
    assert not len(torsion.pde.shapes["rim"].joints)
    assert "400 short segments" in torsion.summary()
    assert torsion.predict({"x": 1, "y": 0.5}).mean["u"][0] == pytest.approx(0.5, abs=1e-6)


def test_corners_between_short_segments_stay():
    half = shapely.Point(0, 0).buffer(1, quad_segs=64).intersection(shapely.box(0, -2, 2, 2))
    np.testing.assert_allclose(np.sort(shape_of(half).joints.imag), [-1, 1])


def test_a_drawing_has_arcs_layers_blocks_and_guides(tmp_path):
    drawing = ezdxf.new(setup=True)
    space, bolt = drawing.modelspace(), drawing.blocks.new("bolt")
    bolt.add_circle((0, 0), 0.25)
    space.add_blockref("bolt", (1, 0), dxfattribs={"layer": "Holes"})
    space.add_arc((0, 0), 2, -90, 90)
    space.add_line((0, 2), (0, -2))
    space.add_line((-1, 0), (3, 0), dxfattribs={"linetype": "CENTER"})
    space.add_text("A-A")
    drawing.saveas(path := tmp_path / "part.dxf")
    z = np.array([1, 0.5, 1.5 + 2j, -1])
    np.testing.assert_allclose(shape_of(path).distances(z)[0], [0.25, -0.25, 0.5, 1])
    np.testing.assert_allclose(shape_of(f"{path}:holes").distances(z[:2])[0], [-0.25, 0.25])
    with pytest.raises(EPGPError, match="no lines on the layer 'rim'"):
        shape_of(f"{path}:rim")


def test_a_file_of_vertices_needs_no_header(tmp_path):
    (path := tmp_path / "rim.txt").write_text("0 0\n2.5 0\n0 1\n")
    np.testing.assert_allclose(np.sort(shape_of(path).joints), [0, 1j, 2.5], atol=1e-15)


def test_a_layer_is_a_shape():
    pde = PDE("(k*u_x)_x + (k*u_y)_y = 0", parameters={"k": {"inside core": 5, "outside core": 1}})
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    shapes = {"rim": shapely.box(-1, -1, 1, 1), "core": np.c_[np.cos(angles), np.sin(angles)] / 2}
    fitted = epgp.fit(pde, conditions="u = x - x/6/(x^2 + y^2) on rim", shapes=shapes)

    def truth(x, y):
        return np.where(np.hypot(x, y) < 0.5, x / 3, x - x / 6 / (x**2 + y**2))

    assert_right(fitted, np.random.default_rng(0).uniform(-1, 1, (100, 2)), truth, 1e-8)


def test_readings_outside_the_shape_are_named():
    data = {"x": [0.1, 0.2, 0.9], "y": [0.1, 0.3, 0.9], "u": [1, 2, 3]}
    with pytest.raises(EPGPError, match="row 3"):
        epgp.fit(LAPLACE, data, conditions="inside rim", shapes={"rim": [(0, 0), (1, 0), (0, 1)]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([(0, 0), (2, 2), (2, 0), (0, 2)], r"crosses .*\(1, 1\)"),
        (shapely.LineString([(0, 0), (1, 0), (1, 3)]), r"open .*\((0, 0|1, 3)\)"),
        ([(0, 0), (1, 1)], "three or more"),
        ([1, 2, 3], "pairs of numbers"),
        ("absent.dxf", "no such file"),
        (np.zeros((200_001, 2)) + np.arange(200_001)[:, None], "limit"),
    ],
    ids=["crossing", "open", "a line", "no pairs", "no file", "too large"],
)
def test_bad_outlines(source, message):
    with pytest.raises(EPGPError, match=message):
        shape_of(source)


def test_a_shape_that_is_not_given_is_named():
    with pytest.raises(EPGPError, match="rim"):
        epgp.fit(LAPLACE, conditions="u = 1 on rim")
