"""`acp-server trust`: show what a project's files ask for, and let exactly that content take effect."""

import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator

from acp_runtime.base.errors import Failure
from acp_runtime.base.text import escape_controls
from acp_server.app.trust import TrustRequest, revoke_trust, trusted_projects
from acp_server.settings.project import CLAUDE_FILES, MCP_FILE, SETTINGS_FILE
from acp_server.settings.project.config import ProjectConfig
from acp_server.settings.sources import Flags


def trust(arguments: Namespace, flags: Flags) -> int:
    directory = os.path.realpath(arguments.directory)
    try:
        if arguments.list:
            lines = [f"{folder}\t{problem or 'trusted'}" for folder, problem in trusted_projects()]
            _show(*lines or ["No project is trusted."])
        elif arguments.revoke:
            _show(*(f"No longer trusted: {folder}" for folder in revoke_trust(directory)))
        else:
            _review_and_grant(directory, flags)
    except OSError as error:
        raise Failure("trust_failed", f"the record of trust cannot be changed: {error}") from None
    return 0


def _review_and_grant(directory: str, flags: Flags) -> None:
    request = TrustRequest(directory, flags)
    if not request.configs and not request.emptied:
        needing_trust = f"no {MCP_FILE}, no hooks in {CLAUDE_FILES[0]} and nothing in {SETTINGS_FILE} that needs it"
        _show(f"Nothing to trust: {directory} has {needing_trust}. Deny and ask rules apply without trust.")
        return
    _show(*(f"What you trusted in {folder} is gone, with any hooks that guarded it." for folder in request.emptied))
    for config in request.configs:
        _show(*_describe(config), *config.mcp_file.notices)
    if request.configs:
        _show(*request.hook_notices, "Hooks and servers run with all your rights, outside the sandbox.")
    if sys.stdin.isatty() and sys.stdout.isatty():
        print("Trust this? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("not_trusted", "nothing was trusted")
    request.grant()
    if request.configs:
        _show(f"Trusted until any of it changes. To take it back: acp-server trust --revoke {shlex.quote(directory)}")


def _describe(config: ProjectConfig) -> Iterator[str]:
    for name, document in config.documents.items():
        yield config.path(name)
        yield from (f"  {line}" for line in _entries(document, ""))
    if config.scripts.digests:
        yield f"Scripts in {config.folder}, as they are now"
        yield from (f"  {name}" for name in config.scripts.digests)


def _entries(value: object, key: str) -> Iterator[str]:
    """Yield each value under its full key, so that no layout of the file can hide one."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _entries(each, f"{key}.{name}" if key else name)
    elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
        for at, each in enumerate(value):
            yield from _entries(each, f"{key}[{at}]")
    else:
        yield f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}"


def _show(*lines: str) -> None:
    for line in lines:
        print(escape_controls(line).replace("\n", "\\n"))
