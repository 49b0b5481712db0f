"""Signing in. That means having a model and its key, and it is done outside, by `acp-server login`."""

from acp_protocol.acp import common
from acp_protocol.errors import AUTH_REQUIRED
from acp_protocol.values import progress
from acp_protocol.values.capabilities import Done
from acp_runtime import Failure
from acp_server.app.assembly import Assembly
from acp_server.settings.credentials import forget_keys
from acp_server.settings.settings import Settings
from acp_server.wires.dialect import error_code

METHOD_ID = "login"
METHOD = {"name": "Sign in", "description": "Choose a model provider and enter its key, in a terminal"}
IN_TERMINAL = {"type": "terminal", "args": ["login"]}


class Auth:
    """Signing in is `offered` to a client that can run a terminal, and not `needed` by one that brings the model."""

    def __init__(self, assembly: Assembly, *, offered: bool, needed: bool) -> None:
        self._assembly, self.offered, self._needed = assembly, offered, needed
        self._in_doubt = False  # the model or its key was found missing, or was refused

    def note_error(self, error: progress.Error) -> None:
        self._in_doubt |= error_code(error.reason) == AUTH_REQUIRED

    def refresh(self) -> None:
        """A client need not tell us that its user has signed in, so look again whenever it might help."""
        if self._in_doubt:
            self._in_doubt = False
            self._assembly.settings_owner.reload()

    def admit(self, cwd: str) -> None:
        """Refuses a new session only to a client that can do something about it. The others learn at a prompt."""
        if self._in_doubt or self._lack(self._assembly.settings):
            self._assembly.settings_owner.reload()
        lack = self._lack(self._assembly.settings_for(cwd))
        self._in_doubt = lack is not None
        if lack and self.offered:
            raise lack

    async def status(self, _: Done) -> common.AuthStatus:
        self._assembly.settings_owner.reload()
        settings = self._assembly.settings
        active = (settings.model or "").partition("/")[0]
        accounts = tuple({"label": f"{name} API key", "active": name == active} for name in settings.keys)
        if self._lack(settings):
            return common.AuthStatus("unauthenticated", accounts)
        return common.AuthStatus("authenticated" if active in settings.keys else "not_required", accounts)

    async def login(self, params: common.Authenticate) -> Done:
        """Some clients call this once the terminal has closed."""
        if not self.offered or params.method_id != METHOD_ID:
            raise Failure("invalid_input", f"{params.method_id[:100]!r} is not a way to sign in that was offered")
        self._assembly.settings_owner.reload()
        if lack := self._lack(self._assembly.settings):
            raise lack
        return Done()

    async def logout(self, _: Done) -> Done:
        forget_keys(self._assembly.settings.folders)
        self._assembly.settings_owner.reload()
        self._in_doubt = True
        return Done()

    def _lack(self, settings: Settings) -> Failure | None:
        if not self._needed:
            return None
        if settings.model is None:
            return Failure("no_model", f"no model is configured: {settings.how_to_set_a_model}")
        provider = settings.providers.get(settings.model.partition("/")[0])
        if provider and provider.api_key_env and provider.name not in settings.keys:
            how = f"run `acp-server login`, or set {provider.api_key_env}"
            return Failure("model_auth", f"there is no key for {provider.name}: {how}")
        return None
