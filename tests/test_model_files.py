"""A saved model is the same model, and any other file is refused."""

import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import epgp
from epgp import PDE, EPGPError, Prior, Unknown
from epgp.storage import archive
from tests.data.make_models import describe

STORED = sorted((Path(__file__).parent / "data").glob("v*/*.epgp"))
FIXTURE = Path(__file__).parent / "data" / "v1" / "spring.epgp"
# Relative and absolute tolerances for the deviations and samples whose rounding depends on the
# processor. A kernel's variance is a small difference. The gaps of a record are drawn by conjugate
# gradients that stop early, and these turn a change of 1e-15 in their input into one of 3e-5.
ROUNDED = dict.fromkeys(("gaussian", "potential"), (1e-6, 1e-7))
ROUNDED |= dict.fromkeys(("record", "record-with-conditions"), (1e-4, 1e-6))
DESCRIBE = """
import sys, numpy as np, epgp
def describe(model):
    points = {name: np.linspace(*ends, 5)[1:-1] for name, ends in model.domain.items()}
    field, draws = model.predict(points), model.sample(points, n=2, seed=3).to_dataarray()
    numbers = [model.log_evidence, *model.noise.values()]
    numbers += [x for found in model.parameters.values() for x in (found.value, found.std)]
    parts = (field.mean, field.std, draws, numbers, model.leave_one_out()["residual"])
    return np.concatenate([np.ravel(part) for part in parts])
if __name__ == "__main__":
    for path in sys.argv[1:]:
        np.save(path + ".npy", describe(epgp.load(path)))
"""


def every_kind():
    rng = np.random.default_rng(0)
    t, x, error = rng.uniform(0, 1, 30), rng.uniform(0, 1, 30), 1e-3 * rng.standard_normal(30)
    wave, spring = PDE("u_tt = u_xx"), PDE("y'' + 4*y = 0")
    ripple = {"t": t, "x": x, "u": np.sin(9 * (x - t)) + error}
    prior = Prior(wave, domain={"t": (0, 1), "x": (0, 1)}, features=16)
    disc = Prior(
        PDE("u_xx + u_yy + 9*u = 0"),
        domain={"x": (-1, 1), "y": (-1, 1)},
        conditions=["u_n = 0 on x^2 + y^2 = 1"],
        features=48,
    )
    learned = PDE("y'' + k*y = 0", parameters={"k": Unknown(3, (1, np.inf))})
    return {
        "dense": prior.condition(ripple),
        "updated": prior.condition(ripple).update({"t": 0.5, "x": 0.5, "u": 0.0}),
        "lines": epgp.fit(wave, ripple, method="s-epgp", lines=1),
        "lines on dense": epgp.fit(wave, ripple | {"u": ripple["u"] + np.exp(-9 * (x + t) ** 2)}),
        "closed form": epgp.fit(
            PDE("u_t = u_xx"),
            {"t": t, "x": x, "u": np.exp(-x * x / (4 * t + 1)) / np.sqrt(4 * t + 1) + error},
            method="epgp",
        ),
        "curved wall": disc.condition({"x": x / 2, "y": t / 2, "u": error}, noise=0.1),
        "flat wall": epgp.fit(spring, {"t": t, "y": np.sin(2 * t)}, conditions=["y = 0 on t = 0"]),
        "source": epgp.fit(PDE("y' + y/3 = sin(t)"), {"t": t, "y": error}),
        "exact start": epgp.fit(spring, {"t": t, "y": error}, conditions=["y = 1 on t = 0"]),
        "learned": epgp.fit(
            learned, {"t": t, "y": np.cos(2 * t) + error, "y_tt/k": -np.cos(2 * t)}
        ),
        "complex": epgp.fit(spring, {"t": t, "y": np.exp(2j * t) + error}),
    }


def test_every_kind_reloads_the_same_in_a_new_process(tmp_path):
    names = {"__name__": "helper"}
    exec(DESCRIBE, names)
    models = every_kind()
    assert "closed-form" in models["closed form"].summary()
    for kind, model in models.items():
        model.save(tmp_path / kind)
    subprocess.run([sys.executable, "-c", DESCRIBE, *models], cwd=tmp_path, check=True)
    for kind, model in models.items():
        found = np.load(tmp_path / f"{kind}.npy")
        np.testing.assert_allclose(found, names["describe"](model), 1e-7, 1e-9, err_msg=kind)


def test_file_of_the_first_version_still_loads():
    model = epgp.load(FIXTURE)
    assert model.parameters["k"].value == pytest.approx(4, abs=0.01)
    assert model.units == {"t": "s", "y": "mm"}
    np.testing.assert_allclose(model.predict({"t": [1.0]}).mean["y"], np.cos(2), atol=2e-3)


@pytest.mark.filterwarnings("ignore::epgp.FitWarning")
@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_file_gives_what_it_gave(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    epgp.load(path).save(tmp_path / "again")
    for model in (epgp.load(path), epgp.load(tmp_path / "again")):
        found = describe(model)
        for name in expected:
            is_rounded = name in ("std", "samples") and path.stem in ROUNDED
            tolerances = ROUNDED[path.stem] if is_rounded else (1e-6, 1e-8)
            np.testing.assert_allclose(found[name], expected[name], *tolerances, err_msg=name)


def test_stored_files_use_every_tag_of_the_first_version():
    documents = [zipfile.ZipFile(p).read("model.json") for p in STORED if p.parent.name == "v1"]
    assert len(set(re.findall(rb'"type": ?"([a-z-]+)"', b"".join(documents)))) == 22


def altered(change):
    with zipfile.ZipFile(FIXTURE) as source:
        members = {name: source.read(name) for name in source.namelist()}
    document = json.loads(members.pop("model.json"))
    change(document, members)
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as target:
        for name, content in {"model.json": json.dumps(document), **members}.items():
            target.writestr(name, content)
    return result.getvalue()


def first_array(array):
    np.save(stream := io.BytesIO(), array)
    return lambda _, members: members.update({"arrays/0.npy": stream.getvalue()})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document, _: document.update(version=99), "newer"),
        (lambda document, _: document.update(format="other"), "not an epgp model"),
        (lambda document, _: document["model"].update(type="os.system"), "damaged"),
        (lambda document, _: document["model"].update(count="many"), "damaged"),
        (lambda document, _: document["model"].pop("field"), "damaged"),
        (lambda _, members: members.clear(), "damaged"),
        (first_array(np.array([{}], dtype=object)), "damaged"),
        (first_array(np.zeros(7)), "damaged"),
    ],
)
def test_altered_file_is_refused(tmp_path, change, cause):
    (tmp_path / "m").write_bytes(altered(change))
    with pytest.raises(EPGPError, match=cause):
        epgp.load(tmp_path / "m")


def test_cut_flipped_foreign_and_huge_files_are_refused(tmp_path, monkeypatch):
    content = FIXTURE.read_bytes()
    flipped = content[:500] + bytes([content[500] ^ 1]) + content[501:]
    for broken, cause in [(content[:-99], "damaged"), (flipped, "damaged"), (b"", "not an epgp")]:
        (tmp_path / "m").write_bytes(broken)
        with pytest.raises(EPGPError, match=cause):
            epgp.load(tmp_path / "m")
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(EPGPError, match="too large"):
        epgp.load(FIXTURE)


def test_a_model_of_two_thousand_readings_is_small(tmp_path):
    rng = np.random.default_rng(0)
    t, x = rng.random((2, 2000))
    u = np.exp(-30 * (x - t) ** 2) + rng.normal(0, 0.01, 2000)
    epgp.fit(PDE("u_tt = u_xx"), {"t": t, "x": x, "u": u}, method="epgp").save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 1e6
