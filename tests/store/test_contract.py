"""What every store does alike."""

from contextlib import contextmanager

import anyio
import pytest
from msgspec import Raw

from acp_runtime.base.errors import Failure
from acp_runtime.ports.store import NewSession, Row, SessionHead
from acp_runtime.store import delete, importing
from acp_runtime.store.export import Event
from acp_runtime.store.segments import PAGE_BYTES

pytestmark = pytest.mark.anyio


@contextmanager
def refused(reason):
    with pytest.raises(Failure) as caught:
        yield
    assert caught.value.reason == reason


async def count(store, table):
    return (await store.engine.query(f"SELECT count(*) FROM {table}"))[0][0]


async def test_only_the_holder_appends_and_only_at_the_end(store):
    first, second = await store.create(NewSession("a", "/"), [b"1"]), await store.open("a")
    with refused("session_busy"):
        await first.append(1, [b"unleased"], ())
    await first.acquire()
    with refused("session_busy"):
        await second.acquire()
    with refused("session_busy"):
        await second.append(1, [b"another's lease"], ())
    with refused("session_busy"):
        await second.delete()
    await first.post("item", b"waiting")
    for after in (0, 2):
        with refused("session_busy"):
            await first.append(after, [b"stale"], ["item"])
    assert await first.inbox() == [b"waiting"]
    await first.release()
    await second.acquire()
    await second.append(1, [], ())
    await second.append(1, [b"2", b"\0\xff"], ["item"])
    assert [(row.seq, row.body) for row in await first.read(0)] == [(1, b"1"), (2, b"2"), (3, b"\0\xff")]
    assert await first.inbox() == []


async def test_a_deleted_session_takes_nothing_more_and_its_id_is_free(store):
    old = await store.create(NewSession("a", "/"), [b"old"])
    child = await store.create(NewSession("child", "/", parent="a"), [b"1"])
    await child.acquire()
    await old.delete()
    for late in (child.append(1, [b"2"], ()), old.post("item", b""), old.put_artifact("name", b"")):
        with refused("unknown_session"):
            await late
    with refused("unknown_session"):
        await store.create(NewSession("orphan", "/", parent="a"), [b"1"])
    await store.create(NewSession("a", "/"), [b"new"])
    assert await old.read(0) == []
    with refused("session_exists"):
        await store.create(NewSession("a", "/"), [b"newer"])


async def test_listings_page_newest_first_without_subagents(store):
    for name in "abcde":
        stored = await store.create(NewSession(name, "/odd" if name in "ace" else "/even"), [b"1"])
    await store.create(NewSession("child", "/odd", parent="a"), [b"1"])
    stored = await store.open("a")
    await stored.acquire()
    await stored.append(1, [b"2"], ())
    await stored.set_title("née\0")
    page = await store.list(None, None, 2)
    assert [(each.id, each.title) for each in page] == [("a", "née\ufffd"), ("e", None)]
    assert [each.id for each in await store.list(None, (page[-1].updated_at, page[-1].id), 9)] == ["d", "c", "b"]
    assert [each.id for each in await store.list("/odd", None, 9)] == ["a", "e", "c"]


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 5000])
async def test_an_impossible_name_is_refused_or_not_found(store, connect, name):
    with refused("invalid_input"):
        await store.create(NewSession(name, "/"), [b"1"])
    with refused("invalid_input"):
        connect(name)
    with refused("unknown_session"):
        await store.open(name)
    assert await (await store.create(NewSession("a", "/"), [b"1"])).artifact(name) is None


async def test_a_page_is_bounded_in_bytes(store):
    large = [bytes([n]) * (PAGE_BYTES // 2) for n in range(3)]
    stored = await store.create(NewSession("a", "/"), [b"small", *large])
    assert [row.body for row in await stored.read(0)] == [b"small", *large[:2]]
    assert [row.body for row in await stored.read(3)] == large[2:]


async def test_a_large_event_is_stored_whole_among_small_ones(store):
    session = await store.create(NewSession("a", "/"), [b"1"])
    await session.acquire()
    await session.append(1, bodies := [b"before", bytes(range(256)) * 8000, b"after"], ())
    assert [row.body for row in await session.read(1)] == bodies


async def test_a_log_of_many_batches_is_erased_down_to_what_a_fork_shares(store):
    source = await store.create(NewSession("a", "/"), [b"event"] * 2500)
    await store.create(NewSession("fork", "/", base=("a", 300)), [b"own"])
    await source.delete()
    assert await count(store, "events") == 301


async def test_the_archive_ranks_by_stems_within_a_shelf_and_a_tenant(store, connect):
    texts = ["Deploys use src/release.py", "Deploying the staging cluster", "Tabs\0, not spaces"]
    for text in texts * 2:
        await store.put("memory", text, text.encode())
    await store.put("other", "deploy", b"another shelf's")
    await connect("theirs").put("memory", "deploy", b"another tenant's")
    assert await store.search("memory", ["deploy", "staging"], 9) == [texts[1].encode(), texts[0].encode()]
    assert await store.search("memory", ["release"], 9) == [texts[0].encode()]
    assert await store.search("memory", ['"', "a & !(", "tabs*", "NEAR"], 9) == [texts[2].encode()]
    assert await store.search("memory", [], 9) == []


async def test_a_cancelled_call_leaves_the_leases_as_they_were(store):
    held, other = [await store.create(NewSession(name, "/"), [b"1"]) for name in "ab"]
    await held.acquire()
    for seq in range(1, 20):
        with anyio.move_on_after(seq / 50_000):
            await other.acquire()
            await store.create(NewSession(f"new-{seq}", "/"), [b"1"])
        await other.release()
        await held.append(seq, [b"more"], ())
    await other.acquire()
    assert await count(store, "events") == await count(store, "sessions") + 19


async def test_what_is_staged_is_unseen_and_spared_until_it_is_published(store):
    async with importing.staging(store) as staging:
        writer = await staging.begin(NewSession("a", "/"), 7)
        await writer.add(Event(1, 5, Raw(b"1")))
        await writer.flush()
        await delete.sweep(store.engine, store.tenant)
        assert await store.list(None, None, 9) == []
    assert await (await store.open("a")).read(0) == [Row(1, 5, b"1")]


async def test_staged_sessions_are_erased_if_an_id_is_taken_meanwhile(store):
    async def stage():
        async with importing.staging(store) as staging:
            for name in "ab":
                writer = await staging.begin(NewSession(name, "/"), 7)
                await writer.add(Event(1, 5, Raw(b"staged")))
                await writer.flush()
            await store.create(NewSession("b", "/"), [b"first"])

    with refused("session_exists"):
        await stage()
    assert await store.engine.query("SELECT body FROM events") == [(b"first",)]
    assert await count(store, "sessions") == 1


async def test_a_glance_tells_of_many_sessions_at_once(store):
    await store.create(NewSession("quiet", "/"), [b"1"])
    await (await store.create(NewSession("busy", "/"), [b"1", b"2"])).post("item", b"waiting")
    await (await store.create(NewSession("deleted", "/"), [b"1"])).delete()
    asked = ["quiet", "deleted", *(f"unknown {n}" for n in range(600)), "busy"]
    assert await store.heads(asked) == {"quiet": SessionHead(1, False), "busy": SessionHead(2, True)}
