"""The child sessions of one session: creating, opening and closing them, and passing on its restrictions."""

from collections.abc import Callable, Iterator

from acp_runtime.base.concurrency import KeyedLock
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.ceiling import Ceiling
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.provider import ChildSession
from acp_runtime.core.subagents.spec import inherited_filter
from acp_runtime.log.events import Child
from acp_runtime.log.journal import Journal, relocate
from acp_runtime.ports.options import SessionOptions
from acp_runtime.ports.store import UnknownSession


class Children[S: ChildSession]:
    def __init__(self, parent: Context, adopt: Callable[[Journal], S]) -> None:
        self._parent, self._adopt = parent, adopt
        self._open: dict[str, S] = {}
        self._in_order = KeyedLock()

    def __iter__(self) -> Iterator[S]:
        """Iterate over the children that are open."""
        return iter(list(self._open.values()))

    def record(self, subagent: str) -> Child:
        """Return what the parent's log says of a child."""
        if self._parent.journal.is_elsewhere:
            raise Failure("unsupported_capability", f"{subagent} is on a worker, where only its parent can reach it")
        if subagent not in self._parent.state.children:
            raise UnknownSession(subagent, "is not a subagent of this session")
        return self._parent.state.children[subagent]

    async def create(self, options: SessionOptions, *, forks: bool) -> S:
        services, source = self._parent.services, (self._parent.id, self._parent.state) if forks else None
        journal = await Journal.create(services.store, new_id("sub"), options, source, self._parent.subscribers)
        child = self._open[journal.id] = self._adopt(journal)
        return child

    async def open(self, subagent: str) -> S:
        async with self._in_order[subagent]:
            if subagent not in self._open:
                journal, cwd = await self.journal(subagent), self._parent.options.cwd
                if journal.state.options.cwd != cwd and not journal.state.is_remote:  # its parent has moved
                    await relocate(journal, cwd)
                child = self._adopt(journal)
                await self.bind(child)
                self._open[subagent] = child
            return self._open[subagent]

    async def journal(self, subagent: str) -> Journal:
        """Return a child's journal, up to date, without opening the child."""
        self.record(subagent)
        services, child = self._parent.services, self._open.get(subagent)
        journal = child.journal if child else Journal(await services.store.open(subagent), self._parent.subscribers)
        await journal.refresh()
        return journal

    async def bind(self, child: ChildSession) -> None:
        """Give a child its parent's mode, directories, tools and depth limit, or raise `Failure` if it cannot obey."""
        assert child.options.lineage
        parent, options = self._parent, child.options
        tool_filter = options.tool_filter & await inherited_filter(parent, child.options.lineage.provider)
        wanted = {
            "mode": Ceiling(child.options.lineage.highest_mode).lower(parent.options.mode),
            "directories": parent.options.directories,
            "tool_filter": tool_filter,
            "max_depth": min(child.context.max_depth, parent.max_depth),
        }
        if not child.state.is_remote and any(getattr(options, name) != value for name, value in wanted.items()):
            await child.configure(**wanted)

    async def retire(self, child: ChildSession) -> None:
        """Close a child after its run, since nobody would hear of what it leaves running."""
        async with self._in_order[child.id]:
            await (child.stop() if child.must_stay_open else self._open.pop(child.id, child).close())

    async def aclose(self) -> None:
        while self._open:
            await self._open.popitem()[1].close()
