"""Reading JSON from programs that bend the schema, into the same types that are used to write it."""

from contextlib import suppress
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, TypeForm, Union, cast, get_args, get_origin

import msgspec
from msgspec import Struct, ValidationError

_fields = cache(msgspec.structs.fields)


def read_leniently[T](kind: TypeForm[T], given: object) -> T:
    """Return as much of `given` as fits a struct, or a union of tagged structs. This never fails.

    A field that is missing or does not fit gets its default or, without one, an empty value. A list loses the items
    that do not fit. An object with an unknown tag is read as the first member of its union.
    """
    return cast(T, _convert(kind, given if isinstance(given, dict) else {}))


def _convert(kind: Any, given: object) -> object:
    """Convert a value, repairing the objects and lists in it. Raises `ValidationError` if it is of another type."""
    try:
        return msgspec.convert(given, kind)
    except ValidationError:
        members = _members(kind)
        if isinstance(given, dict) and (structs := list(filter(_is_struct, members))):
            return _repair(next((each for each in structs if _has_tag(given, each)), structs[0]), given)
        if isinstance(given, list) and get_origin(members[0]) is tuple:
            return _items_that_fit(get_args(members[0])[0], given)
        raise


def _repair(kind: type[Struct], given: dict[str, object]) -> Struct:
    values = {}
    for field in _fields(kind):
        try:
            values[field.name] = _convert(field.type, given[field.encode_name])
        except KeyError, ValidationError:
            if field.required:
                values[field.name] = _empty(field.type)
    return kind(**values)


def _items_that_fit(kind: Any, given: list[object]) -> tuple[object, ...]:
    items = []
    for item in given:
        with suppress(ValidationError):
            items.append(_convert(kind, item))
    return tuple(items)


def _empty(kind: Any) -> object:
    members = _members(kind)
    first = members[0]
    if first is Any or NoneType in members:
        return None
    if _is_struct(first):
        return _repair(first, {})
    origin = get_origin(first)
    if origin is Annotated:
        return _empty(get_args(first)[0])
    return "" if origin is Literal else (origin or first)()


def _members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) is Union else (kind,)


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _has_tag(given: dict[str, object], kind: type[Struct]) -> bool:
    config = kind.__struct_config__
    return config.tag_field is not None and given.get(config.tag_field) == config.tag
