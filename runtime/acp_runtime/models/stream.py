"""Reads one response into a reply, against the clock."""

from contextlib import suppress

import anyio

from acp_runtime.models.faults import Fault, reported
from acp_runtime.models.http import Response
from acp_runtime.models.port import Listener
from acp_runtime.models.providers import Provider
from acp_runtime.models.reply import Reply
from acp_runtime.models.sse import EventParser

_MAX_ERROR_BYTES = 64 << 10
_ERROR_WAIT_S = 5  # for the rest of an error's body
_USAGE_WAIT_S = 5  # for what may follow a whole reply
_END_WAIT_S = 0.25  # for the end of the response after its last event, which saves the connection


async def read_reply(response: Response, reply: Reply, listener: Listener, provider: Provider) -> None:
    """Feed `reply` until the stream is over, or raise a `Fault`. Time spent on a slow listener does not count."""
    parser = EventParser()
    patience = provider.first_token_timeout_s
    checked = False
    while not reply.ended:
        started, size = anyio.current_time(), reply.size
        try:
            chunk = await _read(response, patience, reply, provider)
        except Fault:
            if reply.stop:
                return
            raise
        patience -= anyio.current_time() - started
        if not checked:
            await _check(response, chunk)
            checked = True
        reply.feed(parser.feed(chunk or b"\n"))  # some servers leave out the last blank line
        if not chunk:
            return
        if reply.size > size:
            patience = provider.silence_timeout_s
            await listener.drain()
        if reply.stop:
            patience = min(patience, _USAGE_WAIT_S)
    await _rest(response, _END_WAIT_S)


async def _read(response: Response, patience: float, reply: Reply, provider: Provider) -> bytes:
    if patience > 0:
        with anyio.move_on_after(patience):
            return await response.read()
    if reply.size:
        raise Fault(f"the reply fell silent for {provider.silence_timeout_s:g} s (silence_timeout_s)", retries=1)
    raise Fault(f"no token came in {provider.first_token_timeout_s:g} s (first_token_timeout_s)", retries=1)


async def _check(response: Response, start: bytes) -> None:
    """Raise what the response reports, unless it is an event stream. Not every server labels its streams."""
    status = response.status
    if 300 <= status < 400:
        target = response.headers.get("location", "").partition("?")[0]
        raise Fault(f"HTTP {status} redirects to {target}, and redirects are not followed: check base_url", retries=0)
    labelled = "event-stream" in response.headers.get("content-type", "")
    if status < 300 and (labelled or not start.lstrip().startswith((b"{", b"[", b"<"))):
        return
    body = (start + await _rest(response, _ERROR_WAIT_S))[:_MAX_ERROR_BYTES].decode(errors="replace")
    if status >= 400:
        raise reported(body, status)
    if '"error"' in body:
        raise reported(body)
    raise Fault(f"the answer is not an event stream, so check base_url: {body}", retries=0)


async def _rest(response: Response, wait_s: float) -> bytes:
    """What is left of the body, as far as it is short and prompt."""
    rest = bytearray()
    with anyio.move_on_after(wait_s), suppress(Fault):
        await response.read_into(rest, _MAX_ERROR_BYTES)
    return bytes(rest)
