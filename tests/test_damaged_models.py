"""A model file that was edited under a valid checksum is refused, or else it works."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from msgspec import inspect

import epgp
from epgp import PDE
from epgp.storage import archive
from tests.seeds import seeded
from tests.test_model_fixtures import ROOT, STORED, form_of


def with_entry(value):
    def edit(array, rng):
        array = array.astype(np.result_type(array, value))
        if array.size:
            array.flat[rng.integers(array.size)] = value
        return array

    return edit


def along_an_axis(count):
    def edit(array, rng):
        axis = rng.integers(max(array.ndim, 1))
        length = np.atleast_1d(array).shape[axis]
        return np.take(array, np.arange(count(length) * bool(length)), axis, mode="wrap")

    return edit


ARRAY_EDITS = {
    "short": along_an_axis(lambda length: length - 1),
    "long": along_an_axis(lambda length: length + 1),
    "single": along_an_axis(lambda _: 1),
    "empty": along_an_axis(lambda _: 0),
    "flat": lambda array, _: array.ravel(),
    "turned": lambda array, _: array.T,
    "deeper": lambda array, _: array[..., None],
    "scalar": lambda array, _: np.ones((), array.dtype),
    "zero": lambda array, _: np.zeros_like(array),
    "complex": lambda array, _: array + 1j,
    "boolean": lambda array, _: array != 0,
    "nan": with_entry(np.nan),
    "infinite": with_entry(np.inf),
    "huge": with_entry(1e300),
    "negative": with_entry(-1),
    "large": with_entry(10**6),
}
LIST_EDITS = {"empty": lambda own: [], "short": lambda own: own[1:], "twice": lambda own: own * 2}


def parts(kind, holder, key, name):
    """Each value of a document, as its name, its type, and where it is held."""
    if isinstance(kind, inspect.UnionType):
        kind = form_of(kind, holder[key])
    yield name, kind, holder, key
    if isinstance(kind, inspect.StructType):
        for field in (field for field in kind.fields if field.name in holder[key]):
            own = f"{kind.cls.__name__}.{field.name}"
            yield from parts(field.type, holder[key], field.name, own)
    elif isinstance(kind, inspect.ListType | inspect.TupleType):
        for place in range(min(len(holder[key]), 4)):
            own = kind.item_type if isinstance(kind, inspect.ListType) else kind.item_types[place]
            yield from parts(own, holder[key], place, f"{name}[]")


def edited(source, target, rng):
    """Write a copy with one part changed, and say how."""
    with zipfile.ZipFile(source) as content:
        members = {name: content.read(name) for name in content.namelist()}
    document = json.loads(members.pop("model.json"))
    every = [own for own in parts(ROOT, document, "model", "") if own[2][own[3]] is not None]
    arrays = [own for own in every if isinstance(own[1], inspect.CustomType)]
    among = arrays if rng.random() < 0.6 else every
    wanted = rng.choice(sorted({name for name, *_ in among}))
    among = [own for own in among if own[0] == wanted]
    name, kind, holder, key = among[rng.integers(len(among))]
    value, how = holder[key], "another"
    if isinstance(kind, inspect.CustomType) and rng.random() < 0.9:
        array = np.load(io.BytesIO(members[f"arrays/{value}.npy"]))
        how = rng.choice(list(ARRAY_EDITS))
        np.save(stream := io.BytesIO(), ARRAY_EDITS[how](array, rng))
        holder[key], members[f"arrays/{len(members)}.npy"] = len(members), stream.getvalue()
    elif isinstance(kind, inspect.CustomType):
        holder[key] = int(rng.integers(len(members) + 1))
    elif isinstance(value, list):
        holder[key] = LIST_EDITS[how := rng.choice(list(LIST_EDITS))](value)
    else:
        others = {
            bool: [not value],
            int: [-1, 0, 1, 3, 10**6, None],
            float: [0.0, -1.0, 1e300, -1e300, np.nan, None],
            str: ["", "x", "0", "zero", "exact", "learned", "modes", "lines"],
        }.get(type(value), [None])
        holder[key] = how = others[rng.integers(len(others))]
    with zipfile.ZipFile(target, "w") as content:
        for member, own in {"model.json": json.dumps(document), **members}.items():
            content.writestr(member, own)
    return f"{name}: {how}"


def check_refused_or_working(path):
    try:
        model = epgp.load(path)
    except epgp.EPGPError:
        return False
    points = {name: np.linspace(*ends, 5)[1:-1] for name, ends in model.domain.items()}
    if column := model._fitted.labels.run_column:
        points[column] = model.runs()[column][0]
    field = model.predict(points)
    for numbers in (field.mean, field.std, model.sample(points).to_dataarray()):
        assert np.isfinite(np.asarray(numbers)).all()
    assert "readings" in model.summary()
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@seeded(1)
def test_an_edited_file_is_refused_or_works(tmp_path, seed):
    rng, outcomes = np.random.default_rng(seed), set()
    for source in STORED:
        how = edited(source, tmp_path / "m", rng)
        try:
            outcomes.add(check_refused_or_working(tmp_path / "m"))
        except Exception as error:
            error.add_note(f"{source.name}, {how}")
            raise
    assert outcomes == {False, True}


def test_a_model_with_very_many_labels_opens_or_is_not_written(tmp_path, monkeypatch):
    labels = [f"{number:0500}" for number in range(40_000)]
    table = {"t": np.arange(40_000) / 40_000, "probe": labels}
    model = epgp.fit(PDE("y' = 0"), table | {"y": 2.0}, sensors="probe", noise=1, errors=())
    model.save(tmp_path / "m")
    assert epgp.load(tmp_path / "m").predict({"t": 0.5}).mean["y"][0] == pytest.approx(2, 1e-3)
    monkeypatch.setattr(archive, "_MAX_DOCUMENT_BYTES", 1 << 24)
    with pytest.raises(epgp.EPGPError, match="text and labels"):
        model.save(tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_model_that_could_not_be_opened_is_not_written(tmp_path):
    fitted = epgp.load(STORED[0])._fitted
    with pytest.raises(epgp.EPGPError, match="cannot be saved"):
        epgp.Posterior(replace(fitted, inside=np.nan * fitted.inside)).save(tmp_path / "m")
    assert not (tmp_path / "m").exists()
