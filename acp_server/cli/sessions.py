"""`acp-server sessions`: list, show, export, import, delete and copy stored sessions."""

import os
import sys
from argparse import Namespace
from collections import Counter

import msgspec

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_runtime.base.files import create_private
from acp_runtime.base.text import escape_controls
from acp_runtime.ports.store import PAGE_SESSIONS, require_root
from acp_runtime.store.copy import Copier
from acp_runtime.store.export import export_session
from acp_runtime.store.importing import Defaults, import_session
from acp_server.app.assembly import Assembly, assemble
from acp_server.cli.sessions_transcript import transcript
from acp_server.settings.sources import Flags


def sessions(arguments: Namespace, flags: Flags) -> int:
    try:
        system.run(_run, arguments, flags)
    except FileExistsError as error:
        raise Failure("invalid_input", f"{error.filename} exists, and is not overwritten") from None
    return 0


async def _run(arguments: Namespace, flags: Flags) -> None:
    async with assemble(flags) as assembly:
        await _ACTIONS[arguments.action or "list"](assembly, arguments)


async def _list(assembly: Assembly, arguments: Namespace) -> None:
    store, cwd, before = assembly.open_store(), arguments.cwd and os.path.abspath(arguments.cwd), None
    while page := await store.list(cwd, before, PAGE_SESSIONS):
        for each in page:
            if arguments.json:
                sys.stdout.buffer.write(msgspec.json.encode(each.info) + b"\n")
            else:
                fields = each.id, f"{each.info.updated_at[:19]}Z", each.cwd, each.title or ""
                _say("  ".join(" ".join(field.split()) for field in fields))
        before = page[-1].updated_at, page[-1].id
    if before is None:
        print("There are no sessions.", file=sys.stderr)


async def _show(assembly: Assembly, arguments: Namespace) -> None:
    async for line in transcript(await assembly.open_store().open(arguments.id)):
        _say(line)


async def _export(assembly: Assembly, arguments: Namespace) -> None:
    store = assembly.open_store()
    require_root(await store.open(arguments.id))
    if arguments.file == "-":
        await export_session(store, arguments.id, sys.stdout.buffer)
        return
    with create_private(arguments.file) as file:
        try:
            await export_session(store, arguments.id, file)
            file.flush()
        except BaseException:
            os.unlink(arguments.file)
            raise


async def _import(assembly: Assembly, arguments: Namespace) -> None:
    def defaults_for(cwd: str) -> Defaults:
        settings = assembly.settings_for(cwd) if os.path.isdir(cwd) else assembly.settings
        return Defaults(settings.mode, settings.limits)

    if arguments.file != "-":
        with open(arguments.file, "rb") as file:
            report = await import_session(assembly.open_store(), file, arguments.file, defaults_for)
    elif sys.stdin.isatty():
        raise Failure("invalid_input", "name the file to import, or pipe it in")
    else:
        report = await import_session(assembly.open_store(), sys.stdin.buffer, "standard input", defaults_for)
    _say(report.session_id)
    for notice in report.notices:
        _warn(notice)


async def _delete(assembly: Assembly, arguments: Namespace) -> None:
    store = assembly.open_store()
    try:
        named = [require_root(await store.open(session_id)) for session_id in arguments.ids]
    except Failure as failure:
        raise Failure(failure.reason, f"{failure.message}. Nothing was deleted") from None
    is_erased = True
    for stored in named:
        is_erased = await stored.delete()  # which also finishes the erasures before it
        _say(f"Deleted {stored.id}.")
    if not is_erased:
        _warn(
            f"The deleted text is still in {store.engine.name}, because another program is reading that file or its "
            "disk is full. After that, an acp-server that is running, or the next to start, overwrites it."
        )


async def _copy(assembly: Assembly, arguments: Namespace) -> None:
    urls = {None: assembly.settings.config.store.url, "local": None}
    source, target = (urls.get(name, name) for name in (arguments.source, arguments.target))
    if source == target:
        raise Failure("invalid_input", "name another store with --from or --to: `local`, or a postgresql:// URL")
    copier, counts = Copier(assembly.open_store_at(source), assembly.open_store_at(target)), Counter[str]()
    async for session_id, outcome in copier.sessions():
        if isinstance(outcome, Failure):
            _warn(f"acp-server: {session_id} was not copied: {outcome.message}")
        counts["failed" if isinstance(outcome, Failure) else outcome] += 1
    memories = await copier.archive()
    print(
        f"Sessions and subagents: {counts['new']} new, {counts['extended']} extended, {counts['unchanged']} unchanged."
    )
    print(f"Memories and experiences: {memories}.")
    if counts["failed"]:
        raise Failure("store_failed", f"{counts['failed']} could not be copied")


def _warn(text: str) -> None:
    print(escape_controls(text), file=sys.stderr)


def _say(text: str) -> None:
    print(escape_controls(text))


_ACTIONS = {"list": _list, "show": _show, "export": _export, "import": _import, "delete": _delete, "copy": _copy}
