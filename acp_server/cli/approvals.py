"""`acp-server approvals`: list the requests that were deferred, and answer one, so that its work goes on."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from acp_protocol.values.capabilities import Approval, RequestApproval
from acp_protocol.values.messages import Usage
from acp_protocol.values.progress import TurnResult
from acp_runtime import Failure, system
from acp_server.app.assembly import assemble
from acp_server.cli.display import Display, print_json, warn, writer
from acp_server.cli.turn_report import TurnReport, has_terminal
from acp_server.settings.sources import Flags


def approvals(arguments: Namespace, flags: Flags) -> int:
    if arguments.action in ("approve", "reject"):
        if flags.model:
            raise Failure("invalid_input", "the work goes on with the model that it had")
        report = TurnReport(arguments, defers=not has_terminal())
        return report.follow(partial(system.run, _answer, arguments, flags, report))
    waiting = system.run(_waiting, arguments, flags)
    display = Display(writer(sys.stdout))
    for request in waiting:
        if arguments.json:
            print_json(request)
        else:
            display.line(request.approval_id, "bold")
            display.request(request)
            display.line("")
    if not waiting:
        warn("No approval is waiting.")
    return 0


async def _waiting(arguments: Namespace, flags: Flags) -> Sequence[RequestApproval]:
    async with assemble(flags) as assembly:
        return await assembly.runtime(TurnReport(arguments).client).approvals()


async def _answer(arguments: Namespace, flags: Flags, report: TurnReport) -> tuple[str, TurnResult]:
    answer = Approval(approved=arguments.action == "approve", reason=arguments.reason, mode=flags.mode)
    async with assemble(replace(flags, mode=None)) as assembly:
        runtime = assembly.runtime(report.client)
        request = _named(await runtime.approvals(), arguments.id)
        if answer.mode and answer.mode not in request.modes:
            choices = f"one of: {', '.join(request.modes)}" if request.modes else "the mode that it had"
            raise Failure("invalid_input", f"the work goes on in {choices}")
        if answer.approved and arguments.always:
            if not request.rules:
                raise Failure("invalid_input", "this request has no rule to remember: approve it without --always")
            answer = replace(answer, remember=True)
        report.stop = runtime.halt
        turn_id = await runtime.answer_approval(request.approval_id, answer)
        if request.resumed_session_id != request.root_session_id:
            report.display.line("The subagent goes on, in the process that runs it.")
            return request.root_session_id, TurnResult("completed", "", Usage())
        session = await runtime.get(request.root_session_id)
        assembly.tasks.start_soon(system.on_signal, runtime.halt, session.cancel)
        return session.id, await session.wait(turn_id)


def _named(waiting: Sequence[RequestApproval], prefix: str) -> RequestApproval:
    """Return the one request whose id starts with a prefix."""
    match [request for request in waiting if prefix and request.approval_id.startswith(prefix)]:
        case [request]:
            return request
        case []:
            raise Failure("unknown_approval", f"no approval {prefix[:100]!r} is waiting: it may have been answered")
    raise Failure("invalid_input", f"several approvals start with {prefix!r}")
