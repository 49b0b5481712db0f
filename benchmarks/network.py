"""Turns with a model behind TLS and a slow network, where a connection that is opened early and kept pays."""

import ssl
import time
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import anyio
import trustme
from anyio.abc import SocketAttribute
from anyio.from_thread import start_blocking_portal

from benchmarks.interfaces import AcpV1
from benchmarks.rig import bench, medians

RUNS = 7
ROUND_TRIP_S = 0.05
TYPING_S = 0.5


def measure():
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with bench(tls=tls) as rig, authority.cert_pem.tempfile() as trusted, start_blocking_portal() as portal:
        relay, port = portal.start_task(_relay, urlsplit(rig.url).port)
        try:
            rig.url, rig.env["SSL_CERT_FILE"] = f"https://127.0.0.1:{port}/v1", trusted
            rig.configure()
            _turns(rig, 0)  # makes the store, and looks the price up
            return medians(_round(rig) for _ in range(RUNS))
        finally:
            relay.cancel()


def _round(rig):
    (at_once, _), (typed, second) = _turns(rig, 0), _turns(rig, TYPING_S)
    return {
        "the first turn, asked for at once, ms": at_once,
        "the first turn, asked for after half a second, ms": typed,
        "the next turn, ms": second,
    }


def _turns(rig, pause):
    with AcpV1(rig) as client:
        [session] = client.open()
        time.sleep(pause)
        times = [client.turn(session, "@@say 1") for _ in range(2)]
        assert client.text == "word ", client.text
        return times


async def _relay(port, task_status):
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        task_status.started(listener.extra(SocketAttribute.local_port))
        await listener.serve(partial(_connect, port))


async def _connect(port, near):
    await anyio.sleep(ROUND_TRIP_S)  # TCP's handshake
    async with near, await anyio.connect_tcp("127.0.0.1", port) as far, anyio.create_task_group() as tasks:
        for source, sink in (near, far), (far, near):
            sent, in_flight = anyio.create_memory_object_stream(1024)
            tasks.start_soon(_pick_up, source, sent)
            tasks.start_soon(_deliver, in_flight, sink, tasks.cancel_scope)


async def _pick_up(source, sent):
    with sent, suppress(anyio.BrokenResourceError):
        async for data in source:
            await sent.send((anyio.current_time() + ROUND_TRIP_S / 2, data))


async def _deliver(in_flight, sink, connection):
    with in_flight, suppress(anyio.BrokenResourceError):
        async for arrival, data in in_flight:
            await anyio.sleep_until(arrival)
            await sink.send(data)
    connection.cancel()
