"""The base of every value, and JSON as it arrives from programs that we do not control."""

import re
from functools import cache
from typing import Any

import msgspec

JsonObject = dict[str, Any]

MAX_NESTING = 64
_decoders = cache(msgspec.json.Decoder)
_ESCAPE = rb"(?is)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}|(\\.)"


class Value(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base of all values: immutable, camelCase in JSON, and tolerant of unknown fields."""


class Restricting(Value, frozen=True):
    """Params that configure or start an agent. An unknown one is refused if its name suggests a restriction."""


def decoder_of[T](kind: type[T]) -> msgspec.json.Decoder[T]:
    """Return a type's decoder. It is built at first use, since one for a large union takes a millisecond."""
    return _decoders(kind)  # type: ignore[arg-type]


def decode[T](decoder: msgspec.json.Decoder[T], data: bytes | str) -> T:
    """Decode foreign JSON, or raise `msgspec.DecodeError`. A lone surrogate escape becomes U+FFFD."""
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # JavaScript cuts strings between the halves of a pair; JSON allows the result and msgspec does not.
            raw = data.encode() if isinstance(data, str) else data
            return decoder.decode(re.sub(_ESCAPE, lambda match: match[1] or match[2] or rb"\ufffd", raw))
    except RecursionError:
        raise msgspec.DecodeError("JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise msgspec.DecodeError("JSON is not valid UTF-8") from None


def traceparent_of(meta: object) -> str | None:
    """Return the W3C trace context in a request's `_meta`, if it has one."""
    value = meta.get("traceparent") if isinstance(meta, dict) else None
    return value[:512] if isinstance(value, str) else None


def too_deep(value: object) -> bool:
    """Return whether decoded JSON has over `MAX_NESTING` levels, so that encoding it could exhaust the stack."""
    level = [value]
    for _ in range(MAX_NESTING):
        lists = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [child for children in lists for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True
