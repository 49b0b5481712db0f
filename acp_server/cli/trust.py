"""`acp-server trust`: show what a project's files ask for, and let that very content take effect."""

import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator

from acp_runtime.failure import Failure
from acp_runtime.markdown.reading import project_folders
from acp_server.harmless import harmless
from acp_server.hooks.shape import Configuration
from acp_server.settings.folders import Folders
from acp_server.settings.project import HOOK_FILES, MCP_FILE, SETTINGS_FILE, find_files
from acp_server.settings.project.offer import Offer
from acp_server.settings.project.records import Records
from acp_server.settings.project.trusted import objection_to, record_of
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags


def trust(arguments: Namespace, flags: Flags) -> int:
    records, directory = Records(Folders.find()), os.path.realpath(arguments.directory)
    try:
        if arguments.list:
            _show(*list(_listing(records)) or ["No project is trusted."])
        elif arguments.revoke:
            _revoke(records, directory)
        else:
            _grant(records, directory, flags)
    except OSError as error:
        raise Failure("trust_failed", f"the record of trust cannot be changed: {error}") from None
    return 0


def _listing(records: Records) -> Iterator[str]:
    for record in records.list():
        offer = Offer(record.folder, find_files(record.folder).get(record.folder, ()))
        yield f"{record.folder}\t{objection_to(offer, record) or 'trusted'}"


def _revoke(records: Records, directory: str) -> None:
    if not (revoked := [folder for folder in project_folders(directory) if records.remove(folder)]):
        raise Failure("not_trusted", f"{directory} is not trusted; `acp-server trust --list` shows what is")
    _show(*(f"No longer trusted: {folder}" for folder in revoked))


def _grant(records: Records, directory: str, flags: Flags) -> None:
    if not os.path.isdir(directory):
        raise Failure("invalid_input", f"{directory} is not a directory")
    found = find_files(directory)
    if any(name in HOOK_FILES for names in found.values() for name in names):
        _show(f"Only hooks are taken from Claude Code's settings. Put deny rules in {SETTINGS_FILE}.")
    if not (offers := Offer.all_in(found)):
        _show(f"Nothing to trust: {directory} has no {SETTINGS_FILE}, no {MCP_FILE} and no hooks in {HOOK_FILES[0]}.")
        return
    # Both raise for a broken file, which would stop every session once it was trusted.
    Settings(flags, [table for offer in offers for table in offer.tables()])
    hooks = Configuration(source for offer in offers for source in offer.hooks)
    for offer in offers:
        _show(*_grants(offer), *offer.mcp_file.notices)
    _show(*hooks.left_out, "Hooks and servers run with all your rights, outside the sandbox.")
    if sys.stdin.isatty() and sys.stdout.isatty():
        print("Trust this? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("not_trusted", "nothing was trusted")
    for offer in offers:
        records.put(record_of(offer))
    _show(f"Trusted until any of it changes. To take it back: acp-server trust --revoke {shlex.quote(directory)}")


def _grants(offer: Offer) -> Iterator[str]:
    for name, document in offer.documents.items():
        yield offer.path(name)
        yield from (f"  {line}" for line in _entries(document, ""))
    if offer.scripts.digests:
        yield f"Scripts in {offer.folder}, as they are now"
        yield from (f"  {name}" for name in offer.scripts.digests)


def _entries(value: object, key: str) -> Iterator[str]:
    """Every value under its full key, so that no layout of the file can hide one."""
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
        print(harmless(line).replace("\n", "\\n"))
