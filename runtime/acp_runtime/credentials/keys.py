"""Keys that are fetched when a request needs one: from a command, from the host, or from a ChatGPT sign-in."""

import importlib
import os
import re
import time
from collections.abc import Callable, Sequence

import anyio
import msgspec
from msgspec import Struct

from acp_protocol.values.capabilities import KeySource, ResolveKey
from acp_runtime.base.concurrency import KeyedLock, background
from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import REDACTED, KnownKeys, Secrets
from acp_runtime.credentials.token_store import TokenStore, tokens_name
from acp_runtime.ports.credentials import Credential
from acp_runtime.ports.model import ModelError, ModelRequest
from acp_runtime.system.processes import Child, Pipe, Tail
lazy from acp_runtime.credentials import chatgpt

_KEY = re.compile(r"[!-~]{1,16000}")  # what a header can carry as one word
_LIKE_A_KEY = re.compile(r"(?<![\w.+=-])(?=[\w.+=-]*\d)[\w.+=-]{16,}")
_MAX_SESSIONS = 1000
_EXPIRY_MARGIN_S = 30


class CommandKey:
    """The output of a provider's `api_key_command`, which runs at first need and again when the key is refused."""

    def __init__(self, provider: str, command: Sequence[str], timeout_s: float, known: KnownKeys) -> None:
        self._provider, self._command, self._timeout_s, self._known = provider, command, timeout_s, known
        self._key: str | None = None
        self._running = anyio.Lock(fast_acquire=True)

    async def key(self, request: ModelRequest, refused: str | None = None) -> str:
        async with self._running:  # so that sessions which need a key together run the command once
            if self._key is None or self._key == refused:
                self._key = await self._run()
            self._known.add(self._key)
            return self._key

    def remedy(self, request: ModelRequest) -> str:
        return f"Check the key that api_key_command under [providers.{self._provider}] prints."

    async def _run(self) -> str:
        program = os.path.expanduser(self._command[0])
        try:  # not in a project, which could otherwise choose the program
            child = Child([program, *self._command[1:]], os.path.expanduser("~"), None)
        except (OSError, ValueError) as error:
            raise self._error(f"cannot be run: {error.strerror if isinstance(error, OSError) else error}") from None
        output, errors, status = Tail(), Tail(), None
        try:
            async with background() as tasks:
                tasks.start_soon(_collect, child.stdout, output)
                tasks.start_soon(_collect, child.stderr, errors)
                with anyio.move_on_after(self._timeout_s):
                    status = await child.wait()
            output.add(child.stdout.take())
            errors.add(child.stderr.take())
        finally:
            await child.aclose()
        key = output.data.decode("utf-8-sig", "replace").strip()
        if status == 0 and not output.cut and _KEY.fullmatch(key):
            return key
        if status is None:
            problem = f"did not finish within {self._timeout_s:g} s (api_key_timeout_s), and cannot ask for input"
        elif status:
            problem = f"exited with status {status}"
        else:
            problem = "printed more than a key" if key else "printed no key"
        # Its output is never shown, and its errors may repeat that or any other key.
        said = _LIKE_A_KEY.sub(REDACTED, errors.excerpt(Secrets.of_server([key, *self._command[1:]])))
        raise self._error(f"{problem} ({said})" if said else problem)

    def _error(self, problem: str) -> ModelError:
        what = f"The api_key_command of {self._provider}, {self._command[0]},"
        remedy = f"Try it in a terminal, or change it under [providers.{self._provider}]."
        return ModelError("model_auth", f"{what} {problem}.", remedy)


async def _collect(pipe: Pipe, tail: Tail) -> None:
    while data := await pipe.receive():
        tail.add(data)


class HostKey:
    """The key that the host gives for each root session. Where it answers null, the process's `own` is used."""

    def __init__(
        self,
        provider: str,
        host: KeySource,
        own: Callable[[], Credential],
        known: KnownKeys,
    ) -> None:
        self._provider, self._host, self._own, self._known = provider, host, own, known
        self._keys: dict[str, str | None] = {}  # by root session, the least recently used first
        self._asking = KeyedLock()

    async def key(self, request: ModelRequest, refused: str | None = None) -> str:
        root = request.root_id or request.session_id
        async with self._asking[root]:
            was_refused = refused is not None and self._keys.get(root) == refused
            if root in self._keys and not was_refused:
                key = self._keys.pop(root)
            else:
                key = await self._ask(ResolveKey(root, request.agent, self._provider, was_refused))
            self._keys[root] = key
            if len(self._keys) > _MAX_SESSIONS:
                del self._keys[next(iter(self._keys))]
        if key is None:
            return await self._own().key(request, refused)
        self._known.add(key)
        return key

    def remedy(self, request: ModelRequest) -> str:
        if self._keys.get(request.root_id or request.session_id, "") is None:
            return self._own().remedy(request)
        return "Check the key that the client gives for this session."

    async def _ask(self, question: ResolveKey) -> str | None:
        try:
            key = (await self._host.resolve(question)).api_key
        except Failure as failure:
            said = self._known.redact(failure.message)
            raise ModelError("model_auth", f"The client gave no key for {self._provider}: {said}") from None
        if key is not None and not _KEY.fullmatch(key := key.strip()):
            problem = "is empty, or holds a space or another character that no key has"
            raise ModelError("model_auth", f"The client's key for {self._provider} {problem}.")
        return key


class _Tokens(Struct):
    access_token: str
    expires_at: float | None = None


class _StoredSignIn(Struct):
    """The part of the `mcp` package's `StoredTokens` that can be read without loading the package."""

    tokens: _Tokens | None = None


class ChatGptToken:
    """The access token of a ChatGPT sign-in. The OAuth client is loaded only when the token must be refreshed."""

    def __init__(self, provider: str, base_url: str, store: TokenStore, user: str) -> None:
        self._provider, self._base_url, self._store, self._user = provider, base_url, store, user

    async def key(self, request: ModelRequest, refused: str | None = None) -> str:
        try:
            stored = self._store.get(tokens_name(self._user, self._base_url))
            if not (tokens := msgspec.json.decode(stored or "{}", type=_StoredSignIn).tokens):
                raise Failure("login_failed", "you are not signed in")
            is_fresh = tokens.expires_at is None or time.time() < tokens.expires_at - _EXPIRY_MARGIN_S
            if is_fresh and tokens.access_token != refused:
                return tokens.access_token
            await anyio.to_thread.run_sync(importlib.import_module, "acp_runtime.credentials.chatgpt")
            return await chatgpt.access_token(self._store, self._user, self._base_url, refused)
        except msgspec.DecodeError:
            raise ModelError("model_auth", "The stored ChatGPT sign-in is damaged.", self.remedy(request)) from None
        except Failure as failure:
            problem = f"The ChatGPT plan cannot be used: {failure.message.removesuffix('.')}."
            if failure.reason == "model_unavailable":
                raise ModelError("model_unavailable", problem, "The sign-in is kept: try again later.") from None
            raise ModelError("model_auth", problem, self.remedy(request)) from None

    def remedy(self, request: ModelRequest) -> str:
        return f"Run `acp-server login {self._provider}`."
