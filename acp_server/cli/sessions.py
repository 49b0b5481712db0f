"""`acp-server sessions`: list, show, export, import, delete and copy stored sessions."""

import os
import sys
from argparse import Namespace

import msgspec

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import PAGE_SESSIONS, Store, UnknownSession, complete_id, require_root
from acp_server.app.assembly import Assembly, assemble
from acp_server.app.costs import cost_of
from acp_server.app.transfer import copy_store, export_to, import_from
from acp_server.cli.display import print_json, say, warn
from acp_server.settings.sources import Flags
from acp_server.trace.figures import money
from acp_server.trace.transcript import transcript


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
        heads = await store.heads([each.id for each in page])
        for each in page:
            cost = await _cost(store, each.id, heads[each.id].last_seq if each.id in heads else 0)
            if arguments.json:
                priced = {} if cost.cost_usd is None else {"costUsd": cost.cost_usd}
                print_json(msgspec.to_builtins(each.info) | priced)
            else:
                dollars = "-" if cost.cost_usd is None else money(cost.cost_usd, cost.estimated)
                fields = each.id, f"{each.info.updated_at[:19]}Z", dollars, each.cwd, each.title or ""
                say("  ".join(" ".join(field.split()) for field in fields))
        before = page[-1].updated_at, page[-1].id
    if before is None:
        print("There are no sessions.", file=sys.stderr)


async def _cost(store: Store, session_id: str, last_seq: int) -> Charge:
    try:
        return await cost_of(await store.open(session_id), last_seq)
    except UnknownSession:  # it has just been deleted
        return Charge()


async def _show(assembly: Assembly, arguments: Namespace) -> None:
    store = assembly.open_store()
    async for line in transcript(await store.open(await complete_id(store, arguments.id))):
        say(line)


async def _export(assembly: Assembly, arguments: Namespace) -> None:
    session_id = await complete_id(assembly.open_store(), arguments.id)
    await export_to(assembly, session_id, sys.stdout.buffer if arguments.file == "-" else arguments.file)


async def _import(assembly: Assembly, arguments: Namespace) -> None:
    if arguments.file != "-":
        with open(arguments.file, "rb") as file:
            session_id, notices = await import_from(assembly, file, arguments.file)
    elif sys.stdin.isatty():
        raise Failure("invalid_input", "name the file to import, or pipe it in")
    else:
        session_id, notices = await import_from(assembly, sys.stdin.buffer, "standard input")
    say(session_id)
    for notice in notices:
        warn(notice)


async def _delete(assembly: Assembly, arguments: Namespace) -> None:
    store = assembly.open_store()
    try:
        named = [require_root(await store.open(await complete_id(store, each))) for each in arguments.ids]
    except Failure as failure:
        raise Failure(failure.reason, f"{failure.message}. Nothing was deleted") from None
    is_erased = True
    for stored in named:
        is_erased = await stored.delete()  # this also finishes erasing the ones before it
        say(f"Deleted {stored.id}.")
    if not is_erased:
        warn(
            f"The deleted text is still in {store.engine.name}, because another program is reading that file or its "
            "disk is full. After that, an acp-server that is running, or the next to start, overwrites it."
        )


async def _copy(assembly: Assembly, arguments: Namespace) -> None:
    urls = {None: assembly.settings.config.store.url, "local": None}
    source, target = (urls.get(name, name) for name in (arguments.source, arguments.target))
    if source == target:
        raise Failure("invalid_input", "name another store with --from or --to: `local`, or a postgresql:// URL")

    def warn_of(session_id: str, failure: Failure) -> None:
        warn(f"acp-server: {session_id} was not copied: {failure.message}")

    report = await copy_store(assembly, source, target, warn_of)
    print(f"Sessions and subagents: {report.new} new, {report.extended} extended, {report.unchanged} unchanged.")
    print(f"Memories and experiences: {report.memories}.")
    if report.failed:
        raise Failure("store_failed", f"{report.failed} could not be copied")


_ACTIONS = {"list": _list, "show": _show, "export": _export, "import": _import, "delete": _delete, "copy": _copy}
