"""The no-progress guard. A step makes progress if any of its calls is, or yields, something new in this turn."""

from collections.abc import Sequence

from msgspec.json import encode

from acp_runtime.context import Context
from acp_runtime.failure import Failure
from acp_runtime.tools.call import Call

WARN_AT = 2  # steps in a row without progress; one that repeats a permanent failure counts twice
STOP_AT = 5
_MAX_TIMES_NEW = 3


class Guard:
    def __init__(self, session: Context) -> None:
        self._session = session
        self.reset()

    def reset(self) -> None:
        self._seen: dict[int, set[int]] = {}  # for each call, the rewrites of the history after which it was made
        self._idle_steps = 0

    async def review(self, calls: Sequence[Call]) -> None:
        new = [call for call in calls if self._is_new(_signature(call))]
        if new or any(call.result and call.result.polling for call in calls):
            self._idle_steps = 0
            return
        warned = self._idle_steps >= WARN_AT
        self._idle_steps += 2 if any(call.closed.verdict == "permanent" for call in calls) else 1
        tools = ", ".join(sorted({call.opened.tool for call in calls}))
        if self._idle_steps >= STOP_AT:
            raise Failure("no_progress", f"the model kept repeating {tools} with the same result, despite a warning")
        if self._idle_steps >= WARN_AT and not warned:
            await self._session.note(
                f"You are repeating {tools} and getting the same result. Try something else, or stop and say what is "
                "in the way. If you go on like this, the turn will be ended."
            )

    def _is_new(self, signature: int) -> bool:
        """A compaction may have removed the earlier result. But a loop's own output causes compactions too."""
        times, now = self._seen.setdefault(signature, set()), self._session.state.history.rewrites
        is_new = now not in times and len(times) < _MAX_TIMES_NEW
        times.add(now)
        return is_new


def _signature(call: Call) -> int:
    """The same error is the same failure, whatever was asked; but many commands fail without a word."""
    refused = call.closed.outcome != "success" and call.closed.exit_code is None and call.closed.outcome != "timeout"
    arguments = b"" if refused else encode(sorted(call.opened.arguments.items(), key=lambda item: item[0]))
    shown = (call.result.text, call.result.images) if call.result else call.closed.content
    return hash((call.opened.tool, arguments, shown))
