"""Classifies a failed attempt: its cause, and whether a retry could succeed."""

import re
from typing import Any

import msgspec

from acp_protocol.values.base import JsonObject, decode
from acp_runtime.ports.model import Reason, names_overflow

_ANY = msgspec.json.Decoder()

# Vendors share no codes for these, so their wording is all there is to go by.
_NO_QUOTA = (
    r"insufficient_quota|billing_error|credit balance|insufficient balance|api usage limits|requestsperday"
    r"|used all available credits"
)
_BAD_KEY = (
    r"authentication_error|permission_error|invalid_api_key|api key (not valid|expired)|(valid|incorrect) api key"
)
_CONTENT_REFUSED = r"moderation|flagged|content.{0,12}(policy|filter)|usage polic|safety"
# Narrower, because a turn leaves the history for it, and a model's name may hold one of the words above.
_INPUT_FLAGGED = r"\bflagged\b|(prompt|input|request|message).{0,80}(content.{0,12}policy|usage polic|safety system)"
_LARGER_THAN_RATE_LIMIT = r"request too large for .{0,200}tokens per min"  # OpenAI, Groq: no wait would help
_STALE_REASONING = (
    r"invalid_encrypted_content|of type 'reasoning' was provided without"
    r"|signature.{0,20}thinking|thinking.{0,40}blocks? .{0,60}(modified|bound)|(corrupted|invalid) thought signature"
)
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|milli|h|m|s)[a-z]*"  # as in "1m2.5s" and "6 seconds"
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_MALFORMED_CALL = r"tool_use_failed|error parsing tool call|failed to parse tool call"  # Groq, Ollama, llama.cpp
_REFUSED_WITH_500 = r"image input is not supported|failed to load image|jinja|unsupported param"  # llama.cpp
_REFUSED_IN_STREAM = r"invalid_|not_found|_policy|image_"

# Errors that no retry helps, by a word in them, with what to do.
_REMEDIES: dict[str, tuple[Reason, str]] = {
    "anthropic-workspace-id": (
        "model_auth",
        "Name the key's workspace in the provider's `headers`, or give it to `login` when it asks",
    ),
    "subscription_sharing_usage_limit_exceeded": ("model_unavailable", "See https://chatgpt.com/settings/usage"),
    "subscription_sharing_user_not_eligible": ("model_auth", "This ChatGPT plan cannot be used in other apps"),
}


class Fault(Exception):
    """A failed attempt. `detail` is the server's own text, so it may hold the key.

    `retries` is the most that this kind of fault is worth, where that is fewer than the provider allows.
    `may_be_overflow` is as for `ModelError`.
    """

    def __init__(
        self,
        detail: str,
        reason: Reason = "model_unavailable",
        retries: int | None = None,
        wait_s: float = 0,
        *,
        may_be_overflow: bool = False,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.reason = reason
        self.retries = retries
        self.wait_s = wait_s  # that the error itself asks for
        # Some servers and proxies crash, hang up, time out or ask for more credit when a request is too long.
        self.may_be_overflow = may_be_overflow or reason == "model_unavailable"


class StaleReasoning(Fault):
    """The provider no longer accepts reasoning that it signed, because the key or the earlier history changed."""


class RateLimited(Fault):
    """Too many requests or tokens were sent. Such limits are usually for a minute."""


class MalformedCall(Fault):
    """The server could not read a call that the model wrote. Sending the same request again would tell it nothing."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail, retries=0)
        self.may_be_overflow = False


class PolicyViolation(Fault):
    """The provider's content policy refused the request."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail, "model_rejected", retries=0)


def reported(body: str, status: int | None = None) -> Fault:
    """Return the fault that an error response describes. An error that came inside a 200 has no status."""
    error = _unwrap(body)
    detail = f"HTTP {status}: {_message(error)}" if status else _message(error)
    if status is None and error.get("code") in range(400, 600):
        status = error["code"]
    wording = f"{detail} {error}"

    def says(pattern: str) -> bool:
        return re.search(pattern, wording, re.IGNORECASE) is not None

    if says(_MALFORMED_CALL):  # first, because it quotes the model, who may have written anything
        return MalformedCall(detail)
    for word, (reason, remedy) in _REMEDIES.items():
        if word in wording:
            return Fault(f"{detail.rstrip('. ')}. {remedy}", reason, retries=0)
    if status in (402, 407) or says(_NO_QUOTA):
        return Fault(detail, retries=0)
    if says(_LARGER_THAN_RATE_LIMIT):
        return Fault(detail, "context_overflow", retries=0)
    if status == 429 or (status is None and says("rate_limit")):
        return RateLimited(detail, wait_s=_named_delay(wording))
    if names_overflow(wording):
        return Fault(detail, "context_overflow", retries=0)
    if status == 413:
        return Fault(detail, "request_too_large", retries=0)
    if status == 403 and says("moderation|flagged"):  # OpenRouter
        return PolicyViolation(detail)
    if status in (401, 403) or says(_BAD_KEY):
        return Fault(detail, "model_auth", retries=0)
    if says(_STALE_REASONING):
        return StaleReasoning(detail, "model_rejected", retries=0)
    refused = says(_REFUSED_IN_STREAM) if status is None else status < 500 and status not in (408, 409)
    if refused and re.search(_INPUT_FLAGGED, detail, re.IGNORECASE):
        return PolicyViolation(detail)
    if refused or says(_REFUSED_WITH_500):
        return Fault(detail, "model_rejected", retries=0, may_be_overflow=not says(_CONTENT_REFUSED))
    return Fault(detail)


def printable_line(text: str) -> str:
    """Return a server's text as one line, without control characters."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def _named_delay(wording: str) -> float:
    """Return the seconds that an error's text asks us to wait, or 0."""
    if rounded_down := re.search(r"'retryDelay': '(\d{1,9}(?:\.\d+)?)s'", wording):  # Gemini
        return float(rounded_down[1]) + 1
    named = re.search(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION} ?)+)", wording, re.IGNORECASE)
    durations = re.findall(_DURATION, named[1].lower()) if named else []
    return sum(float(number) * _SECONDS[unit] for number, unit in durations)


def _unwrap(body: str) -> JsonObject:
    """Return the error object from inside any vendor's envelope.

    The envelope is dropped because that of a failed response repeats our prompt, whose words would be matched.
    """
    try:
        error: Any = decode(_ANY, body)
    except msgspec.DecodeError:
        return {"message": body.strip()}
    if isinstance(error, list) and error:  # Gemini
        error = error[0]
    if isinstance(error, dict) and isinstance(error.get("response"), dict):
        error = error["response"].get("error") or {}
    if isinstance(error, dict):
        error = error.get("error") or error
    return error if isinstance(error, dict) else {"message": error}


def _message(error: JsonObject) -> str:
    message = str(error.get("message", error.get("detail", error)) or "no reason was given")
    metadata = error.get("metadata")  # OpenRouter passes on its upstream's error
    return f"{message}: {metadata['raw']}" if isinstance(metadata, dict) and metadata.get("raw") else message
