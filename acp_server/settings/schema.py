"""The shape of a settings file. Tables with free names are checked one by one, so that an error can name them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from acp_protocol.values.tools import Mode
from acp_runtime.models.providers import Price
from acp_runtime.ports.options import GoalOptions, OAuthOptions

Count = Annotated[int, Meta(gt=0)]
CountOrZero = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(gt=0)]
Command = Annotated[tuple[str, ...], Meta(min_length=1)]
Named = dict[str, Any]

POSTGRES_SCHEMES = "postgresql://", "postgres://"
TOKEN_VARIABLE = "ACP_SERVER_TOKEN"  # holds the default tenant's token for `listen`


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class LimitSettings(Section, frozen=True):
    max_steps: Count = 200
    max_tokens: Count | None = None
    max_cost_usd: Amount = 20
    compact_at_tokens: Count | None = None
    host_timeout_s: Amount = 30
    host_work_timeout_s: Amount = 600
    idle_s: Amount = 60


class MemorySettings(Section, frozen=True):
    enabled: bool = False


class AcpAgentSettings(Section, frozen=True):
    command: Command
    pass_env: tuple[str, ...] = ()
    resume: bool = False
    handshake_timeout_s: Amount = 30
    free: bool = False  # these two count only if the agent reports no cost
    price: Price | None = None


class TemporalSettings(Section, frozen=True):
    address: Annotated[str, Meta(pattern=r"^[\w.:\[\]-]+:\d+$")] = "127.0.0.1:7233"
    namespace: Annotated[str, Meta(min_length=1)] = "default"
    task_queue: Annotated[str, Meta(min_length=1)] = "acp-server"
    tls: bool = False
    api_key_env: Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")] | None = None
    heartbeat_timeout_s: Annotated[float, Meta(ge=1, le=3600)] = 10
    parent_timeout_s: Amount = 60
    poll_s: Amount = 0.25


class SubagentSettings(Section, frozen=True):
    max_depth: CountOrZero = 3
    max_active: Count = 32
    max_total: CountOrZero = 100
    acp: Named = {}
    temporal: TemporalSettings | None = None


class McpSettings(Section, frozen=True):
    command: Command | None = None
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    type: Literal["stdio", "http", "sse"] | None = None
    oauth: OAuthOptions = OAuthOptions()


class PermissionSettings(Section, frozen=True):
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class SandboxSettings(Section, frozen=True):
    writable: tuple[Annotated[str, Meta(pattern=r"^~?/[^\x00]*$")], ...] = ()


class StoreSettings(Section, frozen=True):
    url: str | None = None


class TokenSettings(Section, frozen=True):
    token_env: Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")]
    folders: Annotated[tuple[Annotated[str, Meta(pattern=r"^(~?/|[A-Za-z]:[/\\])[^\x00]*$")], ...], Meta(min_length=1)]
    mode: Mode = "ask"  # the highest
    tenant: Annotated[str, Meta(pattern=r"^[^\x00]{1,256}$")] | None = None  # by default, the token's name


class ListenSettings(Section, frozen=True):
    tls_cert: str | None = None
    tls_key: str | None = None
    behind_tls_proxy: bool = False
    origins: tuple[Annotated[str, Meta(pattern=r"^[a-z][\w+.-]*://[^/\s*]+$")], ...] = ()
    max_connections: Count = 2000
    max_messages_per_s: Count = 1000
    tokens: Named = {}


class TelemetrySettings(Section, frozen=True):
    otel: bool = False


class Config(Section, frozen=True):
    model: str | None = None
    mode: Mode = "ask"
    plugins: tuple[Annotated[str, Meta(pattern=r"^\w+(\.\w+)*$")], ...] = ()
    limits: LimitSettings = LimitSettings()
    goals: GoalOptions = GoalOptions()
    memory: MemorySettings = MemorySettings()
    subagents: SubagentSettings = SubagentSettings()
    permissions: PermissionSettings = PermissionSettings()
    sandbox: SandboxSettings = SandboxSettings()
    store: StoreSettings = StoreSettings()
    listen: ListenSettings = ListenSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    hooks: Named = {}
    providers: Named = {}
    mcp: Named = {}
