"""Which failures are tried again, and what the user is told."""

import itertools
import json
import socket
import time
from email.utils import formatdate

import anyio
import pytest

from acp_protocol.values.messages import Text
from acp_runtime.models import reply as reply_module
from acp_runtime.ports.model import MalformedReply
from support.model import Reply, chat_chunk, event, say, sse
from support.model_client import KEY, NAME, client_of, serving
from support.model_streams import STREAMS

pytestmark = pytest.mark.anyio

AUTH, OVERFLOW, REJECTED, UNAVAILABLE = "model_auth", "context_overflow", "model_rejected", "model_unavailable"


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def opening(api):
    """The start of a reply, as far as its first word."""
    frames = list(STREAMS[api](Reply(["void"])))
    return frames[: 1 + next(at for at, frame in enumerate(frames) if b"void" in frame)]


@pytest.mark.parametrize(
    ("status", "body", "reason", "attempts", "shown"),
    [
        (401, error("invalid x-api-key", type="authentication_error"), AUTH, 1, "Check LAB_KEY"),
        (400, [error("API key not valid. Please pass a valid API key.", code=400)], AUTH, 1, "400: API key not"),
        (400, error("prompt is too long: 213462 tokens > 200000 maximum"), OVERFLOW, 1, "213462"),
        (400, error("Too much.", code="context_length_exceeded"), OVERFLOW, 1, "Too much"),
        (400, {"object": "error", "message": "This model's maximum context length is 8192"}, OVERFLOW, 1, "8192"),
        (400, [error("The input token count (9) exceeds the maximum number of tokens")], OVERFLOW, 1, "(9)"),
        (400, error("request (9 tokens) exceeds it", type="exceed_context_size_error"), OVERFLOW, 1, "9 tokens"),
        (400, {"error": "The number of tokens to keep is greater than the context length"}, OVERFLOW, 1, "to keep"),
        (400, error("Provider returned error", metadata={"raw": "prompt is too long"}), OVERFLOW, 1, "too long"),
        (404, {"detail": "Not Found"}, REJECTED, 1, "404: Not Found"),
        (500, error("image input is not supported - hint: provide the mmproj", code=500), REJECTED, 1, "mmproj"),
        (429, error("You exceeded your current quota", code="insufficient_quota"), UNAVAILABLE, 1, "quota"),
        (400, error("Your credit balance is too low"), UNAVAILABLE, 1, "credit"),
        (429, {"error": "Your team has either used all available credits or ..."}, UNAVAILABLE, 1, "credits"),
        (403, {"error": "Your team has either used all available credits or ..."}, UNAVAILABLE, 1, "credits"),
        (400, {"code": "invalid-argument", "error": "Incorrect API key provided"}, AUTH, 1, "Check LAB_KEY"),
        (402, error("Pay up"), UNAVAILABLE, 1, "Pay up"),
        (429, error("Slow down, or reduce the length of the messages"), UNAVAILABLE, 4, "Slow down"),
        (429, error("Request too large for m in organization o on tokens per min (TPM)"), OVERFLOW, 1, "TPM"),
        (403, error("m requires moderation. Your input was flagged"), REJECTED, 1, "flagged"),
        (408, "", UNAVAILABLE, 4, "408: no reason"),
        (529, error("Overloaded", type="overloaded_error"), UNAVAILABLE, 4, "Overloaded"),
        (502, "<h1>Bad\n\x1bGateway</h1>", UNAVAILABLE, 4, "Bad Gateway"),
        (200, error("Upstream is down", code=503), UNAVAILABLE, 4, "Upstream is down"),
        (200, "<html>Sign in</html>", UNAVAILABLE, 1, "not an event stream"),
    ],
)
async def test_errors_are_classified(status, body, reason, attempts, shown):
    raw = [(body if isinstance(body, str) else json.dumps(body)).encode()]
    reply = Reply(status=status, raw=raw, headers={"Content-Type": "application/json"})
    async with serving("openai-chat", reply) as (client, server):
        failure = await client.failure()
    assert (failure.reason, len(server.requests), len(client.heard.retries)) == (reason, attempts, attempts - 1)
    assert failure.message.startswith(f"{NAME} failed at {server.url}")
    assert shown in failure.message


def failed(code, message):
    response = {"instructions": "Mind the maximum context length.", **error(message, code=code)}
    return event("response.failed", response=response)


@pytest.mark.parametrize(
    ("api", "frame", "reason", "attempts"),
    [
        ("openai-chat", sse(error("Oops", type="server_error")), UNAVAILABLE, 4),
        ("openai-chat", sse(error("Oops", code=400)), REJECTED, 1),
        ("openai-chat", chat_chunk({"content": "Oops"}, "error"), UNAVAILABLE, 4),
        ("openai-chat", sse("{Oops"), UNAVAILABLE, 2),
        ("openai-chat", chat_chunk({"tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}), UNAVAILABLE, 4),
        ("openai-responses", failed("server_error", "Oops"), UNAVAILABLE, 4),
        ("openai-responses", failed("invalid_prompt", "Oops"), REJECTED, 1),
        ("openai-responses", event("error", code="context_length_exceeded", message="Oops"), OVERFLOW, 1),
        (
            "openai-responses",
            event("response.output_item.added", item={"type": "function_call"})
            + event("response.completed", response={}),
            UNAVAILABLE,
            4,
        ),
        ("anthropic", event("error", **error("Oops", type="overloaded_error")), UNAVAILABLE, 4),
        ("anthropic", event("error", **error("Oops", type="invalid_request_error")), REJECTED, 1),
    ],
)
async def test_an_error_inside_a_stream_is_not_an_answer(api, frame, reason, attempts):
    async with serving(api, Reply(raw=[*opening(api), frame, sse("[DONE]")])) as (client, server):
        assert (await client.failure()).reason == reason
    assert len(server.requests) == attempts


@pytest.mark.parametrize("drop", [False, True])
async def test_a_stream_that_stops_is_tried_again(api, drop):
    async with serving(api, Reply(raw=opening(api), drop=drop), say("whole")) as (client, _):
        assert (await client.ask()).message.content == (Text("whole"),)
    assert (client.heard.said, len(client.heard.retries)) == ("whole", 1)


async def test_a_whole_reply_stands_though_the_connection_then_breaks():
    async with serving("openai-chat", Reply(raw=[chat_chunk({"content": "a"}, "stop")], drop=True)) as (client, _):
        assert (await client.ask()).message.content == (Text("a"),)


@pytest.fixture
def waits(monkeypatch):
    waited = []

    async def sleep(seconds):
        waited.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    return waited


async def test_the_wait_doubles_up_to_a_bound(waits):
    async with serving("openai-chat", Reply(status=503), retry_delay_s=5, max_retries=5) as (client, _):
        await client.failure()
    assert all(0.75 * most <= wait <= most for wait, most in zip(waits, [5, 10, 20, 30, 30], strict=True))


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ({"Retry-After": formatdate(1_060, usegmt=True)}, 60),
        ({"Retry-After": "soon"}, 0),
        ({"Retry-After": "nan"}, 0),
    ],
)
async def test_retry_after_is_obeyed(monkeypatch, waits, headers, wait):
    monkeypatch.setattr(time, "time", lambda: 1_000)
    async with serving("openai-chat", Reply(status=429, headers=headers), say("ok")) as (client, _):
        await client.ask()
    assert waits == [wait]


async def test_a_wait_that_the_error_itself_asks_for_is_obeyed(waits):
    body = json.dumps([error("Quota", code=429, details=[{"retryDelay": "45s"}])]).encode()
    async with serving("openai-chat", Reply(status=429, raw=[body]), say("ok")) as (client, _):
        await client.ask()
    assert waits == [46]


async def test_geminis_own_finish_reasons_are_no_success():
    reasons = "function_call_filter: MALFORMED_FUNCTION_CALL", "content_filter: RECITATION"
    async with serving("openai-chat", *(Reply(raw=[chat_chunk({}, each)]) for each in reasons)) as (client, _):
        assert isinstance(await client.failure(), MalformedReply)
        assert (await client.ask()).stop_reason == "refusal"


async def test_a_very_long_wait_is_reported_and_not_sat_out():
    async with serving("openai-chat", Reply(status=429, headers={"Retry-After": "3600"})) as (client, _):
        assert "3600 s" in (await client.failure()).message


@pytest.mark.parametrize("timeout", ["first_token_timeout_s", "silence_timeout_s"])
async def test_keep_alives_do_not_put_off_a_timeout(api, timeout):
    start = opening(api) if timeout == "silence_timeout_s" else opening(api)[:-1]
    idle = b": alive\n\n" + (chat_chunk({}) if api == "openai-chat" else event("ping"))
    reply = Reply(raw=itertools.chain(start, itertools.repeat(idle)), pause=0.002)
    async with serving(api, reply, max_retries=0, **{timeout: 0.05}) as (client, _):
        assert timeout in (await client.failure()).message


async def test_a_dead_server_is_named_and_soon_given_up():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        async with client_of(f"http://me:hunter2@{address}/v1", max_retries=50) as client:
            failure = await client.failure()
    assert f"http://{address}/v1/chat/completions" in failure.message
    assert len(client.heard.retries) == 2


async def test_no_message_holds_the_key():
    echo = f"Bad key {KEY} or sk-012****cdef " + "x" * 545 + KEY
    async with serving("openai-chat", Reply([echo], status=500)) as (client, _):
        failure = await client.failure()
    assert "Bad key [key] or [key]" in failure.message
    assert "sk-" not in failure.message + "".join(client.heard.retries)


async def test_an_endless_error_is_cut_short():
    async with serving("openai-chat", Reply(status=400, raw=itertools.repeat(b"x" * 9999))) as (client, _):
        assert len((await client.failure()).message) < 1000


async def test_an_endless_reply_is_cut_short(monkeypatch):
    monkeypatch.setattr(reply_module, "MAX_REPLY_CHARACTERS", 1000)
    async with serving("openai-chat", Reply(raw=itertools.repeat(chat_chunk({"content": "more"})))) as (client, _):
        assert "longer than" in (await client.failure()).message


@pytest.mark.parametrize(
    ("message", "wait"),
    [
        ("Rate limit reached on tokens per min (TPM). Please try again in 6.5s. Visit the docs.", 6.5),
        ("Please try again in 1m2s.", 62),
        ("Please try again in 250ms.", 0.25),
        ("Please retry after 7 seconds.", 7),
    ],
)
async def test_a_wait_that_the_message_names_is_obeyed(waits, message, wait):
    in_stream = Reply(raw=[failed("rate_limit_exceeded", message)])
    async with serving("openai-responses", Reply([message], status=429), in_stream, say("ok")) as (client, _):
        await client.ask()
    assert waits == [wait, wait]


async def test_the_default_retries_outlast_a_rate_limits_minute(waits):
    async with serving("openai-chat", Reply(status=429), retry_delay_s=0.5, max_retries=6) as (client, _):
        await client.failure()
    assert sum(waits) > 60


@pytest.mark.parametrize(("status", "advice", "attempts"), [(500, "false", 1), (400, "true", 4)])
async def test_the_servers_advice_on_retrying_is_followed(status, advice, attempts):
    async with serving("anthropic", Reply(status=status, headers={"x-should-retry": advice})) as (client, server):
        await client.failure()
    assert len(server.requests) == attempts
