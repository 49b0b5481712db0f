"""`acp-server run`: one turn, with the answer on stdout and progress on stderr."""

from argparse import Namespace
from functools import partial

import msgspec
from msgspec.structs import replace

from acp_protocol.acp.content import EmbeddedResource
from acp_protocol.values.base import JsonObject, decode, too_deep
from acp_protocol.values.messages import Text, Usage
from acp_protocol.values.progress import TurnResult
from acp_runtime import BuiltinCall, Failure, system
from acp_runtime.ports.options import TurnOverrides
from acp_server.app.assembly import assemble
from acp_server.cli.attachments import STANDARD_INPUT, attachments, read_file
from acp_server.cli.opening import is_resuming, open_session
from acp_server.cli.turn_report import TurnReport
from acp_server.settings.sources import Flags
from acp_server.wires.inputs import to_content, to_goal


class _Task(msgspec.Struct, frozen=True):
    typed: list[Text]
    command: BuiltinCall | None
    attached: list[EmbeddedResource]
    output_schema: JsonObject | None


def run(arguments: Namespace, flags: Flags) -> int:
    report = TurnReport(arguments, defers=arguments.defer)
    return report.follow(partial(_read_and_run, arguments, flags, report))


def _read_and_run(arguments: Namespace, flags: Flags, report: TurnReport) -> tuple[str, TurnResult]:
    """Read the input before the event loop starts, which would keep Ctrl-C from interrupting that."""
    named = arguments.prompt, arguments.output_schema, *arguments.attach
    if named.count(STANDARD_INPUT) > 1:
        raise Failure("invalid_input", "standard input can be read only once, so give - only once")
    schema = None if arguments.output_schema is None else _read_schema(arguments.output_schema)
    is_piped = arguments.prompt == STANDARD_INPUT
    typed = [Text(read_file(STANDARD_INPUT).decode("utf-8-sig", "replace") if is_piped else arguments.prompt)]
    if (command := BuiltinCall.parse(typed)) and not is_resuming(arguments):
        raise Failure("invalid_input", f"/{command.name} acts on a session: name one with --resume or --continue")
    attached = attachments(arguments.attach, with_piped_input=not command and STANDARD_INPUT not in named)
    return system.run(_run, _Task(typed, command, attached, schema), arguments, flags, report)


async def _run(task: _Task, arguments: Namespace, flags: Flags, report: TurnReport) -> tuple[str, TurnResult]:
    content = await to_content([*task.typed, *task.attached])
    overrides = TurnOverrides(flags.mode, arguments.max_cost, to_goal(arguments.until, arguments.attempts))
    flags = replace(flags, mode=None)  # or it would become the session's own
    if arguments.max_cost:  # so that it can also raise the settings' limit
        flags = replace(flags, assignments=(*flags.assignments, f"limits.max_cost_usd={arguments.max_cost}"))

    async with assemble(flags) as assembly:
        runtime = assembly.runtime(report.client)
        report.stop = runtime.halt
        session = await open_session(runtime, assembly.open_store(), arguments, flags)
        assembly.tasks.start_soon(system.on_signal, runtime.halt, session.cancel)
        if task.command:
            answer = await session.commands.answer(task.command)
            report.display.line(answer)
            return session.id, TurnResult("completed", answer, Usage())
        content = *content, *await session.commands.expansion(task.typed)
        turn = await session.prompt(content, output_schema=task.output_schema, overrides=overrides)
        return session.id, await turn.result()


def _read_schema(path: str) -> JsonObject:
    try:
        schema = decode(msgspec.json.Decoder(JsonObject), read_file(path).decode("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Failure("invalid_schema", f"{path} does not hold a JSON Schema: {error}") from None
    if too_deep(schema):
        raise Failure("invalid_schema", f"{path} is nested too deeply")
    return schema
