"""PostgreSQL with several connections, and behind a relay that loses what it is told to."""

import contextlib
from functools import partial

import anyio
import pytest

from acp_runtime.base.concurrency import together
from acp_runtime.base.errors import Failure
from acp_runtime.ports.store import NewSession
from acp_runtime.store import schema
from acp_runtime.store.postgres.address import Address
from acp_runtime.store.postgres.engine import PostgresEngine
from acp_runtime.store.postgres.link import Link, Timeouts
from acp_runtime.store.sql import SqlStore
from support.agent import PATIENCE

pytestmark = pytest.mark.anyio


class Relay:
    """When it hangs up on a client, it leaves the server's side open, as a broken network does."""

    def __init__(self, port, owned):
        self._port, self._owned = port, owned
        self.silent = False
        self.lose_answer_to = None
        self.connections = self.requests = 0

    async def serve(self, client):
        server = await self._owned.enter_async_context(await anyio.connect_tcp("127.0.0.1", self._port))
        self.connections += 1
        doomed = False

        async def forward(source, sink):
            nonlocal doomed
            with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for data in source:
                    self.requests += source is client
                    if source is server and doomed:
                        break
                    if source is client and self.lose_answer_to and self.lose_answer_to in data:
                        doomed, self.lose_answer_to = True, None
                    if not self.silent:
                        await sink.send(data)
            if not self.silent:
                pumps.cancel_scope.cancel()

        async with client, anyio.create_task_group() as pumps:
            pumps.start_soon(forward, client, server)
            pumps.start_soon(forward, server, client)


class Network:
    def __init__(self, url, relay, relayed_url, tasks, owned):
        self.relay, self._urls, self._tasks, self._owned = relay, (url, relayed_url), tasks, owned

    def store(self, relayed=False):
        return store_on(self.link(relayed))

    def link(self, relayed, clock=anyio.current_time):
        link = Link(Address(self._urls[relayed]), Timeouts(), clock)
        self._tasks.start_soon(link.keep_alive)
        self._owned.push_async_callback(link.aclose)
        return link


def store_on(link):
    return SqlStore(PostgresEngine(link), "ours")


async def eventually(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.02)


@pytest.fixture
async def network(postgres, database):
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    relayed_url = postgres.url(database, listener.extra(anyio.abc.SocketAttribute.local_port))
    async with listener, anyio.create_task_group() as tasks:
        async with contextlib.AsyncExitStack() as owned:
            relay = Relay(postgres.port, owned)
            tasks.start_soon(listener.serve, relay.serve)
            yield Network(postgres.url(database), relay, relayed_url, tasks, owned)
        tasks.cancel_scope.cancel()


async def bodies(stored):
    rows = []
    while page := await stored.read(len(rows)):
        rows += page
    return [row.body for row in rows]


async def test_processes_that_start_together_make_and_migrate_the_schema_once(network, monkeypatch):
    await together([partial(network.store().create, NewSession(name, "/"), [b"1"]) for name in "abcd"])
    monkeypatch.setattr(schema, "_MIGRATIONS", (*schema._MIGRATIONS, lambda _: ["ALTER TABLE sessions ADD later TEXT"]))
    monkeypatch.setattr(schema, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
    await together([partial(network.store().open, name) for name in "abcd"])
    assert await network.store().engine.query("SELECT later FROM sessions") == [(None,)] * 4


async def test_a_write_whose_answer_is_lost_counts_once_and_the_lease_is_kept(network):
    store = network.store(relayed=True)
    stored = await store.create(NewSession("a", "/"), [b"1"])
    await stored.acquire()
    network.relay.lose_answer_to = b"unanswered"
    await stored.append(1, [b"unanswered"], ())
    assert network.relay.lose_answer_to is None
    await stored.append(2, [b"3"], ())
    assert await bodies(stored) == [b"1", b"unanswered", b"3"]

    await store.engine.query("SELECT 1")
    network.relay.lose_answer_to = b"COMMIT"
    assert await bodies(await store.create(NewSession("b", "/"), [b"1"])) == [b"1"]
    assert network.relay.lose_answer_to is None
    with pytest.raises(Failure, match="in use"):
        await (await network.store().open("a")).acquire()


async def test_an_idle_holder_sends_heartbeats_before_the_server_would_give_it_up(network):
    store = network.store(relayed=True)
    stored = await store.create(NewSession("a", "/"), [b"1"])
    await stored.acquire()
    assert await store.engine.query("SHOW idle_session_timeout") == [(f"{Timeouts().silence_s}s",)]
    sent = network.relay.requests
    await eventually(lambda: network.relay.requests >= sent + 2)
    assert network.relay.connections == 1
    with pytest.raises(Failure, match="in use"):
        await (await network.store().open("a")).acquire()


async def test_a_holder_that_vanishes_gives_up_loses_its_lease_and_cannot_append_again(network):
    rival = await network.store().create(NewSession("a", "/"), [b"1"])
    link = network.link(relayed=True)
    stored = await store_on(link).open("a")
    await stored.acquire()

    # Both ends' time-outs are short only during the silence, when nothing is meant to beat them.
    await stored.store.engine.query("SET idle_session_timeout = 200")
    network.relay.silent, link.timeouts = True, Timeouts(silence_s=0.2, outage_s=0.2)
    with pytest.raises(Failure, match=r"no answer|too slow"):
        await stored.append(1, [b"into the void"], ())
    with anyio.fail_after(PATIENCE):
        while not await rival.store.engine.acquire(rival.number):
            await anyio.sleep(0.02)

    network.relay.silent, link.timeouts = False, Timeouts()
    with pytest.raises(Failure, match="in use"):
        await stored.append(1, [b"stale"], ())
    assert await bodies(rival) == [b"1"]


async def test_an_outage_that_passed_unnoticed_does_not_shorten_the_wait_in_the_next(network):
    skipped_s = 0
    link = network.link(relayed=True, clock=lambda: anyio.current_time() + skipped_s)
    engine = store_on(link).engine
    await engine.query("SELECT 1")
    network.relay.lose_answer_to = b"B\0\0\0"  # the next statement, which is a heartbeat
    await eventually(lambda: network.relay.lose_answer_to is None)
    await link.release(1)  # this waits for the heartbeat to fail, and does not connect again

    skipped_s = 2 * link.timeouts.outage_s
    network.relay.lose_answer_to = b"idle_session_timeout"  # the first attempt to connect again
    assert await engine.query("SELECT 2") == [(2,)]
    assert network.relay.lose_answer_to is None


async def test_forks_and_children_that_race_a_deletion_are_whole_or_refused(network):
    stores = [network.store() for _ in range(3)]

    async def create(store, new):
        with contextlib.suppress(Failure):
            await store.create(new, [b"own"])

    async def delete(source, delay):
        await anyio.sleep(delay)
        await source.delete()

    for store in stores:
        await store.list(None, None, 1)
    for n in range(15):
        source = await stores[0].create(NewSession(f"s{n}", "/"), [b"1", b"2"])
        fork, child = NewSession(f"f{n}", "/", base=(source.id, 1)), NewSession(f"c{n}", "/", parent=source.id)
        racers = [
            partial(create, stores[1], fork),
            partial(create, stores[2], child),
            partial(delete, source, n / 2000),
        ]
        await together(racers)
    forks = await stores[0].list(None, None, 99)
    assert forks
    for listing in forks:
        fork = await stores[0].open(listing.id)
        assert await bodies(fork) == [b"1", b"own"]
        await fork.delete()
    assert await stores[0].engine.query("SELECT number FROM sessions UNION SELECT session FROM events") == []
