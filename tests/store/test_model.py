"""Every store against a plain model, in which a fork is a copy and deleting is forgetting."""

import contextlib
import itertools
from dataclasses import dataclass, field

import anyio
import anyio.from_thread
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from acp_runtime.ports.store import NewSession, UnknownSession
from acp_runtime.store.copy import Copier
from acp_runtime.store.sql import SqlStore
from acp_server.app.stores import open_store
from acp_server.settings.folders import Folders

unique = (f"n{n}" for n in itertools.count())
picks = st.integers(0, 50)


@dataclass
class Kept:
    parent: str | None
    events: list[bytes]
    artifacts: dict[str, int] = field(default_factory=dict)  # each with the event that it goes with
    inbox: list[str] = field(default_factory=list)


async def check(store, model, artifacts):
    assert {each.id for each in await store.list(None, None, 99)} == {n for n, kept in model.items() if not kept.parent}
    for name, kept in model.items():
        stored, rows = await store.open(name), []
        while page := await stored.read(len(rows)):
            rows += page
        assert [(row.seq, row.body) for row in rows] == list(enumerate(kept.events, 1))
        assert (stored.parent, await stored.inbox()) == (kept.parent, [item.encode() for item in kept.inbox])
        assert {each for each in artifacts if await stored.artifact(each) == each.encode()} == set(kept.artifacts)


class Sessions(RuleBasedStateMachine):
    def __init__(self, run, open_pair):
        super().__init__()
        self.run, self.model, self.artifacts = run, {}, []
        self.store, self.mirror = run(open_pair, next(unique))

    def pick(self, number):
        name = list(self.model)[number % len(self.model)]
        return self.run(self.store.open, name), self.model[name]

    @rule()
    def create(self):
        name = next(unique)
        self.run(self.store.create, NewSession(name, "/"), [name.encode()])
        self.model[name] = Kept(None, [name.encode()])

    @precondition(lambda self: self.model)
    @rule(number=picks, cut=picks, as_child=st.booleans())
    def fork(self, number, cut, as_child):
        (stored, kept), name = self.pick(number), next(unique)
        seq, parent = len(kept.events) - cut % len(kept.events), stored.id if as_child else None
        self.run(self.store.create, NewSession(name, "/", None, parent, (stored.id, seq)), [name.encode()])
        shared = {artifact: at for artifact, at in kept.artifacts.items() if at <= seq}
        self.model[name] = Kept(parent, [*kept.events[:seq], name.encode()], shared)

    @precondition(lambda self: self.model)
    @rule(number=picks, count=st.integers(1, 3), consumed=st.integers(0, 2))
    def append(self, number, count, consumed):
        (stored, kept), bodies = self.pick(number), [next(unique).encode() for _ in range(count)]
        self.run(stored.acquire)
        self.run(stored.append, len(kept.events), bodies, kept.inbox[:consumed])
        self.run(stored.release)
        kept.events += bodies
        del kept.inbox[:consumed]

    @precondition(lambda self: self.model)
    @rule(number=picks)
    def post_and_offload(self, number):
        (stored, kept), name = self.pick(number), next(unique)
        for _ in range(2):
            self.run(stored.post, name, name.encode())
        self.run(stored.put_artifact, name, name.encode())
        kept.inbox.append(name)
        kept.artifacts[name] = len(kept.events) + 1
        self.artifacts.append(name)

    @precondition(lambda self: self.model)
    @rule(number=picks)
    def delete(self, number):
        doomed = [self.pick(number)[0].id]
        for store in (self.store, self.mirror):
            with contextlib.suppress(UnknownSession):
                self.run(self.run(store.open, doomed[0]).delete)
        for name in doomed:
            del self.model[name]
            doomed += [child for child, kept in self.model.items() if kept.parent == name]

    @rule()
    def copy(self):
        async def copy():
            return {outcome async for _, outcome in Copier(self.store, self.mirror).sessions()}

        assert self.run(copy) <= {"new", "extended", "unchanged"}
        self.run(check, self.mirror, self.model, self.artifacts)
        assert self.run(copy) <= {"unchanged"}

    @invariant()
    def each_thing_that_is_kept_is_stored_once_and_nothing_else_is(self):
        def stored(table):
            rows = self.run(self.store.engine.query, f"SELECT body FROM {table} WHERE tenant = $1", self.store.tenant)
            return sorted(body for (body,) in rows)

        everything = self.model.values()
        assert stored("events") == sorted({body for kept in everything for body in kept.events})
        assert stored("artifacts") == sorted({name.encode() for kept in everything for name in kept.artifacts})
        assert stored("inbox") == sorted(item.encode() for kept in everything for item in kept.inbox)

    def teardown(self):
        self.run(check, self.store, self.model, self.artifacts)


def test_the_store_agrees_with_the_model(store_url, tmp_path):
    """The examples share one database as its tenants, and each is copied to a further tenant."""

    @contextlib.asynccontextmanager
    async def opened():
        async with anyio.create_task_group() as tasks, contextlib.AsyncExitStack() as owned:
            first = open_store(store_url, Folders(str(tmp_path), str(tmp_path)), "first", tasks, owned)

            async def open_pair(tenant):
                return SqlStore(first.engine, tenant), SqlStore(first.engine, f"{tenant} mirrored")

            yield open_pair

    with anyio.from_thread.start_blocking_portal() as portal, portal.wrap_async_context_manager(opened()) as open_pair:
        quick = settings(max_examples=10, stateful_step_count=25)
        run_state_machine_as_test(lambda: Sessions(portal.call, open_pair), settings=quick)
