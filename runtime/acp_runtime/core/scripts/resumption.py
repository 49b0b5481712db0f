"""Reading from a session's log how far its last interrupted script had got."""

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.progress import CallOutcome
from acp_runtime.core.context import Context
from acp_runtime.log import events
from acp_runtime.log.journal import read_log

_CUT_OFF = "cancelled", "interrupted", "deferred"


class Finished(Struct, frozen=True):
    position: int  # in the log
    closed: events.CallClosed


class Progress(Struct):
    """What all the runs of one script have done. Calls are known by their `CallOpened.key`."""

    started: events.ScriptStarted  # its latest run
    finished: dict[str, Finished] = {}
    tools: set[str] = set()  # that it has called
    begun: set[str] = set()  # the calls that were allowed to run
    put_off: dict[str, str] = {}  # the id of each call that was left waiting for approval
    children: dict[str, str] = {}  # the subagent that each call set to work
    outcome: CallOutcome | None = None  # of its latest run


async def last_unfinished(context: Context) -> Progress | None:
    """Return the latest script that was cut off and has not ended since, or else the last if that failed."""
    ended = await _ended_scripts(context)
    failed = ended[0] if ended and ended[0].outcome == "failure" else None
    return next((replace(each, put_off={}) for each in ended if each.outcome in _CUT_OFF), failed)


async def put_off_in(context: Context, call: str) -> Progress | None:
    """Return the script of a call that stopped for an approval."""
    return next((each for each in await _ended_scripts(context) if each.started.call == call), None)


async def _ended_scripts(context: Context) -> list[Progress]:
    """Return the scripts that are not running, the latest first. Undone turns do not count."""
    scripts: dict[str, Progress] = {}  # by id, the latest to run last
    runs: dict[str, Progress] = {}  # by the id of a `run_code` call that is open
    calls: dict[str, tuple[Progress, str]] = {}  # each open inner call's script and key
    is_undone = False
    async for row, event in read_log(context.journal.stored, context.state.start):
        match event:
            case events.TurnStarted():
                is_undone = event.turn in context.state.undone
            case events.Imported():
                scripts = {}
            case events.ScriptStarted() if not is_undone:
                script = scripts.pop(event.script, None) or Progress(event)
                script.started, script.outcome = event, None
                scripts[event.script] = runs[event.call] = script
            case events.CallOpened(parent=str(parent), key=str(key)) if parent in runs:
                calls[event.call] = runs[parent], key
                runs[parent].tools.add(event.tool)
            case events.CallRunning() if event.call in calls:
                script, key = calls[event.call]
                script.begun.add(key)
            case events.SubagentStarted(call=str(call)) if call in calls:
                script, key = calls[call]
                script.children[key] = event.subagent
            case events.CallClosed() if event.call in calls:
                script, key = calls.pop(event.call)
                if event.outcome == "deferred":
                    script.put_off[key] = event.call
                elif event.outcome not in _CUT_OFF:
                    script.finished[key] = Finished(row.seq, event)
            case events.CallClosed() if event.call in runs:
                runs.pop(event.call).outcome = event.outcome
    return [each for each in reversed(scripts.values()) if each.outcome]
