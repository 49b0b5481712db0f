"""JSON and TOML files, as text and then as tables. Every fault is a `SettingsError` that names the file."""

import json
import tomllib
from collections.abc import Container

from acp_protocol.values.base import too_deep
from acp_runtime.markdown.document import BrokenFile
from acp_runtime.markdown.reading import MAX_DOCUMENT_BYTES, read_text
from acp_server.settings.sources import SettingsError, Table


def read(path: str) -> str:
    try:
        text, more = read_text(path, MAX_DOCUMENT_BYTES)
    except BrokenFile as problem:
        raise SettingsError(path, f"it {problem.message}") from None
    if more:
        raise SettingsError(path, f"it is larger than {MAX_DOCUMENT_BYTES // 1024} KB")
    if "\ufffd" in text:
        raise SettingsError(path, "it is not UTF-8 text: save it as UTF-8")
    return text


def parse(text: str, path: str, unique: Container[str] | None = None) -> Table:
    """`unique` are the keys that may not be given two values. By default all are, but for comments such as `//`."""

    def table_of(pairs: list[tuple[str, object]]) -> Table:
        table: Table = {}
        for key, value in pairs:
            if table.get(key, value) != value and (key[:1].isalnum() if unique is None else key in unique):
                raise ValueError(f"the key {key[:100]!r} is given twice in one object")  # the last would drop a guard
            table[key] = value
        return table

    is_toml = path.endswith(".toml")
    try:
        document = tomllib.loads(text) if is_toml else json.loads(text.rstrip() or "{}", object_pairs_hook=table_of)
    except (ValueError, RecursionError) as error:
        raise SettingsError(path, f"it is not valid {'TOML' if is_toml else 'JSON'}: {error}") from None
    if not isinstance(document, dict):
        raise SettingsError(path, "it must hold one JSON object")
    if too_deep(document):
        raise SettingsError(path, "it is nested too deeply")
    return document
