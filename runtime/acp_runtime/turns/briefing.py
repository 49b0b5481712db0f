"""What changes around the model. It is added to the history once, so that the request's prefix stays as it is."""

from collections.abc import Iterable

from acp_protocol.values.messages import StopReason
from acp_protocol.values.tools import Mode
from acp_runtime.context import Context
from acp_runtime.tools.call import Call
from acp_runtime.turns.ending import SCHEMA_TOPIC

_MODES: dict[Mode, str] = {
    "plan": "Mode: plan. You cannot edit files or run commands. Investigate, then propose a plan.",
    "ask": "Mode: ask. The user is asked before each edit and command, so just make the call.",
    "edit": "Mode: edit. Edits in the workspace are allowed; the user is asked before each command.",
    "auto": "Mode: auto. Edits in the workspace are allowed. Commands run in a sandbox with no network.",
    "full": "Mode: full. Nothing waits for the user's approval, so take care with what cannot be undone.",
}
_SUBAGENT = (
    "You are a subagent. Do only the task that follows, yourself. "
    "Your last message is all that the agent who asked will see, so make it complete."
)
_CUT_OFF = "Your last reply reached the limit on output. A call that was cut off did not run: do less in each."
_NO_REPORT = "Your last message was empty. Write your whole report now: nothing that you said before is passed on."


class Briefing:
    def __init__(self, session: Context) -> None:
        self._session = session
        self._role = f"subagent {session.id}"
        self._standing: dict[str, str] = {}  # by topic

    async def before_turn(self) -> None:
        session = self._session
        if session.options.lineage:
            await session.note(_SUBAGENT, self._role)
            await session.note((await session.hook("SubagentStart")).context, "start")
        else:
            if session.journal.went_on_elsewhere():
                session.notice("This session went on in another process. Load it again to see those turns.")
            await session.greet()  # a turn that an earlier process stored was not admitted by this one
            await session.note(session.greeting, "start")

    def keep_standing(self, *, typed: bool) -> None:
        """What has been noted so far about the whole turn is said again after a summary."""
        topics = (self._role, "preamble", SCHEMA_TOPIC) if typed else (self._role, "preamble")
        self._standing = {topic: self._session.state.notes.get(topic, "") for topic in topics}

    async def before_step(self) -> None:
        for topic, text in (*self._standing.items(), ("mode", _MODES[self._session.options.mode])):
            await self._session.note(text, topic)

    async def after_reply(self, stop_reason: StopReason) -> None:
        if stop_reason == "max_tokens":
            await self._session.note(_CUT_OFF)

    async def ask_for_report(self) -> None:
        await self._session.note(_NO_REPORT)

    async def after_calls(self, calls: Iterable[Call]) -> None:
        """Bring in the guides of the folders that were touched."""
        session = self._session
        accesses = (call.action.access for call in calls if call.action and call.ran)
        for path in sorted({access.target for access in accesses if access.kind in ("read", "write")}):
            for file, text in session.services.guides_near(session.cwd, path):
                if f"guide {file}" not in session.state.notes:
                    await session.note(await session.screen.text_or_excuse(text, "context"), f"guide {file}")
