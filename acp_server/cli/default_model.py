"""Setting `model` in the user's config.toml, and changing nothing else there."""

import os

import tomlkit

from acp_runtime.base.errors import WorkspaceError
from acp_runtime.workspace.files import update_file
from acp_server.settings.sources import SettingsError


def set_default_model(config_file: str, model: str, profile: str | None) -> None:
    def revise(text: str | None) -> tuple[str, None]:
        text = text or ""
        body = text.removeprefix("\ufeff")
        crlf = body.count("\r\n") == body.count("\n") > 0
        revised = _with_model(body.replace("\r\n", "\n") if crlf else body, model, profile)
        return text.removesuffix(body) + (revised.replace("\n", "\r\n") if crlf else revised), None

    try:
        update_file(os.path.realpath(config_file), revise, dry_run=False)
    except (OSError, WorkspaceError) as error:
        raise SettingsError(config_file, f'set model = "{model}" yourself, as it cannot be written: {error}') from None


def _with_model(text: str, model: str, profile: str | None) -> str:
    document = tomlkit.parse(text)
    table = document if profile is None else document.get("profiles", {}).get(profile, document)
    if table is document and "model" not in document:
        return tomlkit.dumps({"model": model}) + text  # tomlkit would part the first table from the comment above it
    table["model"] = model
    return tomlkit.dumps(document)
