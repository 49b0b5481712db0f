"""ACP's sign-in. Being signed in means having a model and its key, which `acp-server login` sets up."""

from acp_protocol.acp import common
from acp_protocol.errors import AUTH_REQUIRED
from acp_protocol.values import progress
from acp_protocol.values.capabilities import Done
from acp_runtime import Failure
from acp_server.app.assembly import Assembly
from acp_server.settings.credentials import forget_keys
from acp_server.settings.settings import Settings
from acp_server.wires.dialect import error_code
lazy from acp_server.app.login import sign_out

METHOD_ID = "login"
METHOD = {"name": "Sign in", "description": "Choose a model provider and enter its key, in a terminal"}
IN_TERMINAL = {"type": "terminal", "args": ["login"]}


class Auth:
    """Sign-in is `offered` to a client that can run a terminal, and is not `needed` by one that serves the model."""

    def __init__(self, assembly: Assembly, *, offered: bool, needed: bool) -> None:
        self._assembly, self.offered, self._needed = assembly, offered and not assembly.guest, needed
        self._needs_reload = False  # the model or its key was found missing, or was refused

    def note_error(self, error: progress.Error) -> None:
        self._needs_reload |= error_code(error.reason) == AUTH_REQUIRED

    def refresh(self) -> None:
        """Reload the settings after an authentication error. A client need not say that its user has signed in."""
        if self._needs_reload:
            self._needs_reload = False
            self._assembly.settings_owner.reload()

    def admit(self, cwd: str) -> None:
        """Refuse a new session that lacks a model or key, if the client can sign in.

        Others get the error at a prompt.
        """
        if self._needs_reload or self._missing_login(self._assembly.settings):
            self._assembly.settings_owner.reload()
        problem = self._missing_login(self._assembly.settings_for(cwd))
        self._needs_reload = problem is not None
        if problem and self.offered:
            raise problem

    async def status(self, _: Done) -> common.AuthStatus:
        self._assembly.settings_owner.reload()
        settings = self._assembly.settings
        active = (settings.model or "").partition("/")[0]
        accounts = tuple({"label": f"{name} API key", "active": name == active} for name in settings.keys)
        if self._missing_login(settings):
            return common.AuthStatus("unauthenticated", accounts)
        if active in settings.providers and settings.providers[active].sign_in_url and not settings.lacks_key(active):
            return common.AuthStatus("authenticated", (*accounts, {"label": "ChatGPT plan", "active": True}))
        return common.AuthStatus("authenticated" if active in settings.keys else "not_required", accounts)

    async def login(self, params: common.Authenticate) -> Done:
        """Check that signing in worked. Some clients call this once the terminal has closed."""
        if not self.offered or params.method_id != METHOD_ID:
            raise Failure("invalid_input", f"{params.method_id[:100]!r} is not a way to sign in that was offered")
        self._assembly.settings_owner.reload()
        if problem := self._missing_login(self._assembly.settings):
            raise problem
        return Done()

    async def logout(self, _: Done) -> Done:
        if self._assembly.guest:
            raise Failure("denied", "the keys are the server's, so a client that connects to it cannot log out")
        settings = self._assembly.settings
        forget_keys(settings.folders)
        for provider in settings.providers.values():
            if provider.sign_in_url and not settings.lacks_key(provider.name):
                await sign_out(settings.folders, settings.flags.tenant, provider.base_url)
        self._assembly.settings_owner.reload()
        self._needs_reload = True
        return Done()

    def _missing_login(self, settings: Settings) -> Failure | None:
        if not self._needed:
            return None
        if settings.model is None:
            return Failure("no_model", f"no model is configured: {settings.how_to_set_a_model}")
        provider = settings.providers.get(settings.model.partition("/")[0])
        if provider and settings.lacks_key(provider.name):
            how = f"run `acp-server login`{f', or set {provider.api_key_env}' if provider.api_key_env else ''}"
            return Failure("model_auth", f"there is no key for {provider.name}: {how}")
        return None
