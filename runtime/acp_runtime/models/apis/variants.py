"""Routes that speak one of the main APIs with a different address or envelope."""

import re
from collections.abc import Iterable

from acp_protocol.values.base import JsonObject
from acp_runtime.models.apis.anthropic import Messages
from acp_runtime.models.apis.openai_responses import Responses

_GLOBAL_VERTEX = re.compile(
    r"https://aiplatform\.googleapis\.com(/v1/projects/[^/]+/locations/(?!global$)([a-z0-9-]+))"
)


class VertexMessages(Messages):
    """Claude on Vertex AI, which takes the model in the path and the API's version in the body."""

    def endpoint(self, base_url: str) -> str:
        if regional := _GLOBAL_VERTEX.fullmatch(base_url):  # each location but the global one has a host of its own
            path, location = regional.groups()
            host = f"aiplatform.{location}.rep" if location in ("us", "eu") else f"{location}-aiplatform"
            base_url = f"https://{host}.googleapis.com{path}"
        return f"{base_url}/publishers/anthropic/models/{self._model}:streamRawPredict"

    def _envelope(self, fields: JsonObject, tools: bytes, name: bytes, items: Iterable[bytes]) -> bytes:
        return super()._envelope(fields | {"model": None, "anthropic_version": "vertex-2023-10-16"}, tools, name, items)


class PlanResponses(Responses):
    """Responses on a ChatGPT plan, which refuses a limit on output, and functions in the top-level `tools`."""

    def _envelope(self, fields: JsonObject, tools: bytes, name: bytes, items: Iterable[bytes]) -> bytes:
        offer = [b'{"type":"additional_tools","role":"developer","tools":[%b]}' % tools] if tools else []
        return super()._envelope(fields | {"max_output_tokens": None}, b"", name, [*offer, *items])
