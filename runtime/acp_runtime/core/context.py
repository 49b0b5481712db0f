"""One open session's log, subscribers and services, which all its parts share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from anyio.abc import TaskGroup

from acp_protocol.values.capabilities import AboutDefinition, Definition
from acp_protocol.values.progress import ContextUsed
from acp_protocol.values.tools import ToolFilter
from acp_runtime.base.concurrency import CancelGroup
from acp_runtime.base.errors import Failure
from acp_runtime.core.budget import Ledger, Quota, Tree
from acp_runtime.core.ceiling import Ceiling
from acp_runtime.core.changes.recorder import Recorder
from acp_runtime.core.hooks import Deliver, HookRunner
from acp_runtime.core.screening import Screen
from acp_runtime.core.services import Host, Services
from acp_runtime.core.subscribers import Feed, Subscribers
from acp_runtime.log import events
from acp_runtime.log.inbox import Inbox
from acp_runtime.log.journal import Journal
from acp_runtime.ports.options import SessionOptions, process_environment
from acp_runtime.ports.tool import SessionEnvironment


class Context:
    """Gives a session's parts its log, its current services and the values that follow from its options."""

    def __init__(
        self, journal: Journal, subscribers: Subscribers, tasks: TaskGroup, parent: Context | None, deliver: Deliver
    ) -> None:
        self.id, self.journal, self.state = journal.id, journal, journal.state
        self.subscribers, self.tasks, self._parent = subscribers, tasks, parent
        self.root_id: str = parent.root_id if parent else self.id
        self.project = os.path.realpath(self.options.cwd)
        self.cwd: str = parent.cwd if parent and parent.originals else self.project  # where it really works
        self.originals: tuple[str, ...] = parent.originals if parent else ()  # what `cwd` is a copy of
        copy = None
        if self.options.lineage and self.options.lineage.isolated:
            copy = self.services.open_checkpoints(self.root_id).copy(self.id, self.cwd)
            self.originals = tuple(dict.fromkeys([self.project, self.options.cwd, *self.originals, self.cwd]))
            self.cwd = copy.folder
        self.feed = Feed(subscribers, self.id, self.state)
        self.inbox = Inbox(journal)
        self.requests = CancelGroup()  # work that a client has asked for outside any turn
        self.interrupted: bool = bool(parent and parent.interrupted)  # by a shutdown, which is not the user's cancel
        self._ledger: Ledger | None = None
        self.where = SessionEnvironment(
            session_id=self.id,
            root_id=self.root_id,
            cwd=self.cwd,
            roots=lambda: (self.cwd,) if self.originals else (self.options.cwd, *self.options.directories),
            environment=self.environment(self.new_ledger()),
            tasks=tasks,
            notify=self.feed.notice,
            originals=self.originals,
        )
        self.changes: Recorder = Recorder(
            journal,
            self.where,
            lambda: self.roots,
            lambda: self.services,
            parent.changes if parent and not copy else None,
            copy,
        )
        self.hooks: HookRunner = HookRunner(
            self.where,
            self.state,
            lambda: self.services,
            self.feed,
            deliver,
            self.changes,
            parent.hooks if parent else None,
        )

    @property
    def services(self) -> Services:
        """The services of the current settings, and of the client that answers requests."""
        return self.subscribers.services()

    @property
    def root(self) -> Context:
        return self._parent.root if self._parent else self

    def calls_around(self, call: str | None) -> tuple[str, ...] | None:
        """Return the calls of scripts and subagents within which an open call runs, outermost first.

        Returns None if a later turn could not make them all again, as it can the calls of a root session's model.
        """
        state = self.state
        outer: str | None
        if call is None or call not in state.calls:
            return None
        merges = (child.started for child in state.children.values() if child.started.merge_call == call)
        if script := state.calls[call].script:
            owner, outer = self, script
        elif merged := next(merges, None):
            owner, outer = self, merged.awaiting_call
        elif not any(use.id == call for use in state.history.unanswered):
            return None
        elif self._parent:
            owner, outer = self._parent, self._parent.state.children[self.id].started.awaiting_call
        else:
            return None if self.options.lineage else ()
        around = owner.calls_around(outer)
        return None if outer is None or around is None else (*around, outer)

    @property
    def ceiling(self) -> Ceiling:
        """The ceiling of the client that answers requests."""
        return self.subscribers.clients.answering.ceiling

    @property
    def host(self) -> Host:
        return self.services.host

    @property
    def screen(self) -> Screen:
        return Screen(self.host.security, self.id, self.options.agent)

    @property
    def options(self) -> SessionOptions:
        return self.state.options

    @property
    def about(self) -> tuple[str, str]:
        """The session's id and its agent, which are the first fields of every request to the host."""
        return self.id, self.options.agent

    @property
    def roots(self) -> tuple[str, ...]:
        """The session's directories, resolved."""
        return (self.cwd,) if self.originals else self.project_roots

    @property
    def project_roots(self) -> tuple[str, ...]:
        """The directories as the gate knows them, which in an isolated copy are those of the project."""
        return self.project, *map(os.path.realpath, self.options.directories)

    def with_paths_in_copy(self, command: str) -> str:
        """Return a command that names the isolated copy wherever it named the original."""
        if not self.originals:
            return command
        names = "|".join(re.escape(os.path.normpath(each)) for each in (self.cwd, *self.originals))
        return re.sub(rf"(?<![\w./-])(?:{names})(?![\w.-])", lambda _: self.cwd, command)

    @property
    def depth(self) -> int:
        return max(self.options.depth, self.services.limits.depth)

    @property
    def max_depth(self) -> int:
        limits = self.services.limits
        asked = limits.max_depth if self.options.max_depth is None else self.options.max_depth
        return asked if limits.depth_ceiling is None else min(asked, limits.depth_ceiling)

    def context_window(self) -> int | None:
        """Return the model's window in tokens, if it is known. It is not cached: a local server's can change."""
        if (config := self.state.config) is None:
            return None
        window = config.context_window
        with suppress(Failure):  # a stored session's model may no longer be set up
            window = window or self.services.models.open(config.model).context_window
        return window or self.services.prices.context_window(config.model)

    def context_used(self) -> Iterator[ContextUsed]:
        """Yield an event that says how full the context is, unless the model's window is unknown."""
        if size := self.context_window():
            state = self.state
            yield ContextUsed(
                state.history.tokens, size, state.cost_usd, state.cost_estimated, state.usage, run=state.run
            )

    def new_ledger(self) -> Ledger:
        """Return a ledger with a whole budget and quota, as each turn of a root session has."""
        return Ledger(Tree(self.host.budget(), self.services.quota or Quota(self.services.limits.max_total)))

    def current_ledger(self) -> Ledger:
        """Return the ledger for work that a program starts now.

        That is the running turn's. All that is started between two turns shares one, in idle subagents too.
        """
        if self._ledger is None:
            if self._parent:
                return self._parent.current_ledger()
            self._ledger = self.new_ledger()
        return self._ledger

    @contextmanager
    def charging(self, ledger: Ledger) -> Iterator[None]:
        """Make a turn's ledger the current one while the turn runs."""
        self._ledger = ledger
        try:
            yield
        finally:
            self._ledger = None

    def environment(self, ledger: Ledger) -> dict[str, str]:
        """Return the variables that pass the depth and subagent limits on to a child process."""
        return process_environment(self.depth + 1, self.max_depth, ledger.tree.quota.share())

    async def definition(self, agent: str | None = None) -> Definition:
        agent = agent or self.options.agent
        resolved = await self.host.definitions.resolve(AboutDefinition(*self.about, self.options.cwd, agent))
        if resolved.definition is None:
            raise Failure("unknown_agent", f"there is no agent called {agent!r}")
        return resolved.definition

    def tool_filter(self, definition: Definition) -> ToolFilter:
        return self.options.tool_filter & ToolFilter(definition.tools, definition.denied_tools)

    async def note(self, text: str, topic: str | None = None) -> None:
        """Log a note for the model, unless it repeats the last note on that topic."""
        if text and (topic is None or self.state.notes.get(topic) != text):
            await self.journal.record(events.Noted(text, topic))
