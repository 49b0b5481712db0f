"""A model behind an HTTP API: one request, read as it streams, and sent again when that may help."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
lazy from email.utils import parsedate_to_datetime

import anyio
import anyio.lowlevel

from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import AssistantMessage, Message, ToolMessage
from acp_runtime.base.redaction import Secrets
from acp_runtime.models.api import Api, encode_each, sendable
from acp_runtime.models.errors import (
    Fault,
    MalformedCall,
    PolicyViolation,
    RateLimited,
    StaleReasoning,
    printable_line,
    reported,
)
from acp_runtime.models.http import HttpClient, Response
from acp_runtime.models.options import Options, PauseTracker, known_refusals
from acp_runtime.models.providers import Provider
from acp_runtime.models.reply import Reply
from acp_runtime.models.sse import EventParser
from acp_runtime.ports.credentials import Credential
from acp_runtime.ports.model import (
    TOO_LONG,
    ByToolSet,
    ContentRefused,
    Entry,
    Listener,
    MalformedReply,
    ModelError,
    ModelRequest,
)

_MAX_BACKOFF_S = 30
_MAX_RETRY_AFTER_S = 120
_MAX_DETAIL_CHARACTERS = 600
_ENTRIES_BETWEEN_PAUSES = 1000

_MAX_ERROR_BYTES = 64 << 10
_ERROR_WAIT_S = 5  # for the rest of an error's body
_USAGE_WAIT_S = 5  # for what may follow a whole reply
_END_WAIT_S = 0.25  # for the end of the response after its last event, which saves the connection

_ERRORS: dict[type[Fault], type[ModelError]] = {MalformedCall: MalformedReply, PolicyViolation: ContentRefused}
type _Encoder = Callable[[Entry, Message | None], bytes]


class RemoteModel:
    def __init__(self, name: str, provider: Provider, credential: Credential, api: Api, http: HttpClient) -> None:
        self.context_window = provider.context_window
        self._name = name
        self._provider = provider
        self._credential = credential
        self._api = api
        self._http = http
        base_url, mark, query = provider.base_url.strip().partition("?")
        self._endpoint = api.endpoint(base_url.rstrip("/"))
        self._url = self._endpoint + mark + query
        self._tools = ByToolSet(lambda tools: encode_each(map(api.encode_tool, tools)))
        self._plain, self._signed = partial(self._encode, origin=None), partial(self._encode, origin=name)
        self._refused = known_refusals(name.partition("/")[2])
        self._pauses = PauseTracker()

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        """Send the request, leaving out each optional setting that the server refuses."""
        wanted = self._api.options(request, has_paused=self._pauses.has_paused(request.session_id))
        refused = self._refused
        while True:
            options = wanted.without(refused)
            try:
                completion = await self._complete(request, options, listener)
                break
            except ModelError as error:
                if error.reason != "model_rejected" or isinstance(error, ContentRefused):
                    raise
                if not (blamed := options.blamed_by(error.said)):
                    raise
                refused |= {blamed}
        if wanted.effort in refused - self._refused:
            instead = f"so {options.effort} is used" if options.effort else "so none is sent"
            listener.notice(f"{self._name} does not take the effort {wanted.effort}, {instead}.")
        self._refused |= refused  # only now is it certain that they were the cause
        return completion

    async def _complete(self, request: ModelRequest, options: Options, listener: Listener) -> Completion:
        retries, encoder = 0, self._signed
        key, may_renew = await self._credential.key(request), True
        while True:
            headers: dict[str, str] = {}
            reply = self._api.reply(listener)
            try:
                body = await self._body(request, options, encoder)
                with self._http.post(self._url, self._headers(key), body) as response:
                    headers = response.headers
                    await read_reply(response, reply, listener, self._provider)
                    return reply.completion(self._name)
            except anyio.get_cancelled_exc_class():
                request.on_unfinished(reply.usage_so_far())
                raise
            except Fault as fault:
                if (used := reply.usage_so_far()).total:
                    request.on_unfinished(used)
                why = self._describe(fault, key)
                if fault.reason == "model_auth" and may_renew:
                    refused, may_renew = key, False
                    if (key := await self._credential.key(request, refused)) != refused:
                        if reply.size:
                            listener.retrying(f"{why} Trying again with a new key.")
                        continue
                if isinstance(fault, StaleReasoning) and encoder is self._signed:
                    encoder = self._plain
                    request.on_reasoning_refused()
                    listener.retrying(f"{why} Trying again without the earlier reasoning.")
                    continue
                if retries >= self._retries_for(fault, headers):
                    remedy = self._credential.remedy(request) if fault.reason == "model_auth" else ""
                    said = self._without_name(self._without_key(fault.detail, key))
                    raise _ERRORS.get(type(fault), ModelError)(
                        fault.reason, why, remedy, said=said, may_be_overflow=fault.may_be_overflow
                    ) from None
                delay = _retry_after(headers) or fault.wait_s or self._backoff(fault, retries)
                if delay > _MAX_RETRY_AFTER_S:
                    raise ModelError(fault.reason, f"{why} It asks for a wait of {delay:.0f} s.") from None
            listener.retrying(f"{why} Trying again in {delay:.1f} s.")
            retries += 1
            await anyio.sleep(delay)

    def _headers(self, key: str) -> dict[str, str]:
        ours = {"Content-Type": "application/json", "Accept": "text/event-stream", **self._api.headers(key)}
        theirs = self._provider.headers  # whose names are in lower case
        return {name: value for name, value in ours.items() if name.lower() not in theirs} | theirs

    async def _body(self, request: ModelRequest, options: Options, encoder: _Encoder) -> bytes:
        history, previous = [], None
        for count, entry in enumerate(tuple(request.history), 1):
            if count % _ENTRIES_BETWEEN_PAUSES == 0:  # the first request after a resume encodes them all
                await anyio.lowlevel.checkpoint()
            if wire := entry.encoded(encoder, previous):
                history.append(wire)
            previous = entry.message
        return self._api.body(request, options, self._tools[request.tools], history)

    def _encode(self, entry: Entry, previous: Message | None, origin: str | None) -> bytes:
        kept = sendable(entry, previous, origin)
        if isinstance(kept, ToolMessage) and isinstance(previous, AssistantMessage):
            return self._api.encode_answers(kept, previous)
        return self._api.encode_message(kept) if kept else b""

    def _retries_for(self, fault: Fault, headers: dict[str, str]) -> int:
        """Return how many retries a fault is worth. Anthropic and OpenAI may say so in a header."""
        advice = headers.get("x-should-retry")
        if advice == "false":
            return 0
        if fault.retries is None or (advice == "true" and fault.reason not in TOO_LONG):
            return self._provider.max_retries
        return min(fault.retries, self._provider.max_retries)

    def _backoff(self, fault: Fault, retries: int) -> float:
        if isinstance(fault, RateLimited):
            retries += 2  # so that the default retries outlast a limit's minute
        jitter = 0.75 + os.urandom(1)[0] / 1024  # so that parallel sessions do not come back together
        return min(self._provider.retry_delay_s * 2.0 ** min(retries, 16), _MAX_BACKOFF_S) * jitter

    def _describe(self, fault: Fault, key: str) -> str:
        """Return one line for the user, without the keys that providers echo or a password from the URL."""
        detail = self._without_key(fault.detail, key)
        text = re.sub(r"(?<=://)[^/\s]*@", "", f"{self._name} failed at {self._endpoint}: {detail}")
        return printable_line(text).rstrip(". ") + "."

    def _without_key(self, detail: str, key: str) -> str:
        detail = Secrets.of_server((), self._provider.headers.values()).redact(detail)
        if key := re.escape(key):
            detail = re.sub(key if len(key) >= 8 else rf"\b{key}\b", "[key]", detail)
        return re.sub(r"[\w-]*\*{4,}[\w-]*", "[key]", detail[:_MAX_DETAIL_CHARACTERS])

    def _without_name(self, detail: str) -> str:
        """Remove the model's name, so that a word in it, such as "image", is not taken for the fault's cause."""
        name = re.escape(self._name.partition("/")[2])
        return re.sub(rf"(?<!\w){name}(?!\w)", "[model]", detail)


def _retry_after(headers: dict[str, str]) -> float:
    """Return the seconds that the server asks us to wait, or 0."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        date = headers["retry-after"]
        return max(0.0, parsedate_to_datetime(date).timestamp() - time.time())
    return 0.0


async def read_reply(response: Response, reply: Reply, listener: Listener, provider: Provider) -> None:
    """Feed `reply` until the stream is over, or raise a `Fault`. Time spent on a slow listener does not count."""
    parser = EventParser()
    timeout_s = provider.first_token_timeout_s
    checked = False
    while not reply.ended:
        started, size = anyio.current_time(), reply.size
        try:
            chunk = await _read(response, timeout_s, reply, provider)
        except Fault:
            if reply.stop:
                return
            raise
        timeout_s -= anyio.current_time() - started
        if not checked:
            await _check_response(response, chunk)
            checked = True
        reply.feed(parser.feed(chunk or b"\n"))  # some servers leave out the last blank line
        if not chunk:
            return
        if reply.size > size:
            timeout_s = provider.silence_timeout_s
            await listener.drain()
        if reply.stop:
            timeout_s = min(timeout_s, _USAGE_WAIT_S)
    await _read_rest(response, _END_WAIT_S)


async def _read(response: Response, timeout_s: float, reply: Reply, provider: Provider) -> bytes:
    if timeout_s > 0:
        with anyio.move_on_after(timeout_s):
            return await response.read()
    if reply.size:
        raise Fault(f"the reply fell silent for {provider.silence_timeout_s:g} s (silence_timeout_s)", retries=1)
    raise Fault(f"no token came in {provider.first_token_timeout_s:g} s (first_token_timeout_s)", retries=1)


async def _check_response(response: Response, start: bytes) -> None:
    """Raise the error in the response, unless it is an event stream. Not every server labels its streams."""
    status = response.status
    if 300 <= status < 400:
        target = response.headers.get("location", "").partition("?")[0]
        raise Fault(f"HTTP {status} redirects to {target}, and redirects are not followed: check base_url", retries=0)
    labelled = "event-stream" in response.headers.get("content-type", "")
    if status < 300 and (labelled or not start.lstrip().startswith((b"{", b"[", b"<"))):
        return
    body = (start + await _read_rest(response, _ERROR_WAIT_S))[:_MAX_ERROR_BYTES].decode(errors="replace")
    if status >= 400:
        raise reported(body, status)
    if '"error"' in body:
        raise reported(body)
    raise Fault(f"the answer is not an event stream, so check base_url: {body}", retries=0)


async def _read_rest(response: Response, wait_s: float) -> bytes:
    """Return the rest of the body, up to a size limit and for at most `wait_s` seconds."""
    rest = bytearray()
    with anyio.move_on_after(wait_s), suppress(Fault):
        await response.read_into(rest, _MAX_ERROR_BYTES)
    return bytes(rest)
