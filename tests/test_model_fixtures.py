"""The stored model files use all of the format, so that no change to it goes unseen."""

import json
import zipfile
from pathlib import Path

from msgspec import inspect

from epgp.storage import schema

STORED = sorted((Path(__file__).parent / "data").glob("v[2-9]/*.epgp"))
ROOT = inspect.type_info(schema.Document)


def form_of(kind, value):
    """The member of a union that a value of the JSON has."""
    wanted = {
        type(None): inspect.NoneType,
        dict: inspect.StructType,
        list: inspect.ListType | inspect.TupleType,
        str: inspect.StrType | inspect.LiteralType,
    }.get(type(value), inspect.IntType | inspect.FloatType | inspect.CustomType)
    forms = [form for form in kind.types if isinstance(form, wanted)]
    tag = value.get("type") if isinstance(value, dict) else None
    return next(form for form in forms if getattr(form, "tag", None) == tag)


def name_of(kind):
    return getattr(kind, "cls", type(kind)).__name__


def offered(kind, place, seen):
    """Each choice of the schema: a member of a union, a word, a truth value, or a filled list."""
    match kind:
        case inspect.StructType() if kind.cls not in seen:
            for field in kind.fields:
                yield from offered(field.type, f"{name_of(kind)}.{field.name}", {*seen, kind.cls})
        case inspect.UnionType():
            for form in kind.types:
                yield place, name_of(form)
                yield from offered(form, place, seen)
        case inspect.ListType():
            yield place, "filled"
            yield from offered(kind.item_type, place, seen)
        case inspect.TupleType():
            for item in kind.item_types:
                yield from offered(item, place, seen)
        case inspect.LiteralType():
            yield from ((place, word) for word in kind.values)
        case inspect.BoolType():
            yield from ((place, truth) for truth in (False, True))


def used(kind, place, value):
    match kind:
        case inspect.StructType():
            for field in kind.fields:
                default = (
                    field.default_factory() if callable(field.default_factory) else field.default
                )
                own = value[field.name] if field.required else value.get(field.name, default)
                yield from used(field.type, f"{name_of(kind)}.{field.name}", own)
        case inspect.UnionType():
            yield place, name_of(form := form_of(kind, value))
            yield from used(form, place, value)
        case inspect.ListType():
            for item in value:
                yield place, "filled"
                yield from used(kind.item_type, place, item)
        case inspect.TupleType():
            for own, item in zip(kind.item_types, value, strict=True):
                yield from used(own, place, item)
        case inspect.LiteralType() | inspect.BoolType():
            yield place, value


def documents():
    for path in STORED:
        with zipfile.ZipFile(path) as archive:
            yield json.loads(archive.read("model.json"))["model"]


def test_stored_files_use_every_tag_and_optional_part():
    found = {choice for document in documents() for choice in used(ROOT, "", document)}
    # Every `Number` may spell these, and one example stands for all. No user can state "zero".
    spellings = {"LiteralType", "inf", "-inf", "nan"}
    unused = set(offered(ROOT, "", set())) - found
    assert {choice for choice in unused if choice[1] not in spellings} == {
        ("ColumnNoise.stated", "zero")
    }
    assert {("Learned.bounds", "inf"), ("Learned.bounds", "-inf")} <= found


def test_stored_files_have_every_kind_of_term():
    kinds = {block["kind"] for document in documents() for block in document["process"]["blocks"]}
    assert kinds == {
        *("spectrum", "lines", "jacobian", "tones", "modes", "clusters", "trends"),
        *("poles", "shell", "sources", "forcing", "paths", "singular"),
    }
