"""Where models are served, as data: a provider's quirks are fields here, never branches on its name."""

from importlib.util import find_spec
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

Seconds = Annotated[float, Meta(gt=0)]
Tokens = Annotated[int, Meta(gt=0)]
Dollars = Annotated[float, Meta(ge=0, le=1e6)]


class Price(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. Cached input costs as much as other input, unless it has a price of its own."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class Network(Struct, frozen=True, kw_only=True):
    """How to reach providers. What is `None` is not used: the environment is never consulted."""

    http_proxy: str | None = None
    https_proxy: str | None = None
    no_proxy: str | None = None
    ca_file: str | None = None
    ca_dir: str | None = None
    user_agent: str = "acp-server"


class Provider(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A server of models. The defaults are what most servers of each API accept."""

    name: str
    api: str  # a key of `catalog.APIS`
    base_url: str
    base_url_env: str | None = None
    api_key_env: str | None = None  # when it is named, a key is required
    auth_token_env: str | None = None  # if this variable is set, it is sent as a bearer token in place of the key
    api_key_command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None  # prints the key
    api_key_timeout_s: Seconds = 30  # for that command
    sign_in_url: str | None = None  # OpenAI's issuer, with which `login` signs in to a ChatGPT plan
    bearer: bool = False  # Anthropic: send the key in `Authorization`, and not in `x-api-key`
    headers: dict[str, str] = {}  # for every request
    headers_env: str | None = None  # a variable with more of them, a `Name: value` on each line
    problem: str | None = None  # why it cannot be used, as found when the settings were read
    default_model: str | None = None
    models: tuple[str, ...] = ()  # more to offer in an editor's model picker
    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None
    free: bool = False  # its models cost nothing, whatever the price list says of their names
    price: Price | None = None  # of all its models, in place of the price list's
    extra_body: dict[str, Any] = {}  # more top-level fields for every request
    tool_dispatcher: str = "auto"  # or native, xml or pformat; another word is auto, with a warning
    edit_format: Literal["auto", "replace", "patch"] = "auto"  # auto is patches for GPT models

    first_token_timeout_s: Seconds = 600
    silence_timeout_s: Seconds = 300
    max_retries: Annotated[int, Meta(ge=0)] = 6
    retry_delay_s: Annotated[float, Meta(ge=0)] = 0.5  # before the first retry; it doubles with each

    prompt_cache_key: bool = False  # Responses: send the session's id, which routes to a warm cache
    stream_usage: bool = True  # Chat: ask for usage with `stream_options`
    needs_reasoning_content: bool = False  # Chat: the field must be on every assistant message
    needs_thought_signature: bool = False  # Chat: a message's first call must be signed
    gemini_dialect: bool = False  # Chat: ask for thoughts in Google's field, and simplify the tools' schemas
    needs_reply_after_tools: bool = False  # Chat: the user may not speak right after a tool
    has_props: bool = False  # llama.cpp's `/props` gives the window, and says whether the model can be shown tools
    has_max_model_len: bool = False  # vLLM's `/v1/models` says what each model's window is
    has_loaded_instances: bool = False  # LM Studio's `/api/v1/models` says with which window a model is loaded
    has_ps: bool = False  # Ollama's `/api/ps` says with which window a model is loaded


def missing_local_modules() -> list[str]:
    """Return the modules of the `local` extra that are not installed."""
    return [module for module in ("xllamacpp", "huggingface_hub") if not find_spec(module)]


def _local(name: str, port: int, has_props: bool = False) -> Provider:
    # A CPU can take many minutes to read a long prompt, and some servers hold back a call until it is whole.
    return Provider(
        name=name,
        api="openai-chat",
        base_url=f"http://127.0.0.1:{port}/v1",
        base_url_env=f"{name.upper()}_BASE_URL",
        first_token_timeout_s=1800,
        silence_timeout_s=900,
        has_props=has_props,
        free=True,
    )


_PRESETS = (
    Provider(
        name="anthropic",
        api="anthropic",
        base_url="https://api.anthropic.com",
        base_url_env="ANTHROPIC_BASE_URL",
        api_key_env="ANTHROPIC_API_KEY",
        auth_token_env="ANTHROPIC_AUTH_TOKEN",
        headers_env="ANTHROPIC_CUSTOM_HEADERS",
        default_model="claude-sonnet-5-6",
        max_output_tokens=64_000,
        silence_timeout_s=600,  # hidden thinking and long arguments arrive in one piece
    ),
    Provider(
        name="openai",
        api="openai-responses",
        base_url="https://api.openai.com/v1",
        base_url_env="OPENAI_BASE_URL",
        api_key_env="OPENAI_API_KEY",
        default_model="gpt-6.2-sol",
        silence_timeout_s=600,
        prompt_cache_key=True,
    ),
    Provider(
        name="gemini",
        api="openai-chat",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        base_url_env="GEMINI_BASE_URL",
        api_key_env="GEMINI_API_KEY",
        default_model="gemini-4-hydrogen",
        needs_thought_signature=True,
        gemini_dialect=True,
    ),
    Provider(
        name="deepseek",
        api="openai-chat",
        base_url="https://api.deepseek.com",
        base_url_env="DEEPSEEK_BASE_URL",
        api_key_env="DEEPSEEK_API_KEY",
        default_model="deepseek-flash",
        needs_reasoning_content=True,
    ),
    Provider(
        name="openrouter",
        api="openai-chat",
        base_url="https://openrouter.ai/api/v1",
        base_url_env="OPENROUTER_BASE_URL",
        api_key_env="OPENROUTER_API_KEY",
        default_model="anthropic/claude-sonnet-5.6",
        extra_body={"cache_control": {"type": "ephemeral"}},  # Claude caches nothing unasked
    ),
    Provider(
        name="chatgpt",
        api="chatgpt-plan",
        base_url="https://api.openai.com/v1",
        sign_in_url="https://auth.openai.com",
        context_window=272_000,  # a plan's is smaller than the API's, which the price list gives
        silence_timeout_s=600,
        prompt_cache_key=True,
        free=True,
    ),
    Provider(
        name="azure",
        api="openai-responses",
        base_url="${AZURE_OPENAI_ENDPOINT}/openai/v1",
        base_url_env="AZURE_BASE_URL",
        api_key_env="AZURE_OPENAI_API_KEY",
        silence_timeout_s=600,
        prompt_cache_key=True,
    ),
    Provider(
        name="bedrock",
        api="anthropic",
        base_url="https://bedrock-runtime.${AWS_REGION:-us-east-1}.amazonaws.com/anthropic",
        base_url_env="BEDROCK_BASE_URL",
        api_key_env="AWS_BEARER_TOKEN_BEDROCK",
        default_model="global.anthropic.claude-sonnet-5-6",
        max_output_tokens=64_000,
        silence_timeout_s=600,
    ),
    Provider(
        name="vertex",
        api="anthropic-vertex",
        base_url="https://aiplatform.googleapis.com/v1/projects/${ANTHROPIC_VERTEX_PROJECT_ID}"
        "/locations/${CLOUD_ML_REGION:-global}",
        base_url_env="VERTEX_BASE_URL",
        api_key_command=("gcloud", "auth", "application-default", "print-access-token"),
        bearer=True,
        default_model="claude-sonnet-5-6",
        max_output_tokens=64_000,
        silence_timeout_s=600,
    ),
    Provider(
        name="groq",
        api="openai-chat",
        base_url="https://api.groq.com/openai/v1",
        base_url_env="GROQ_BASE_URL",
        api_key_env="GROQ_API_KEY",
        default_model="openai/gpt-oss-120b",
    ),
    Provider(
        name="mistral",
        api="openai-chat",
        base_url="https://api.mistral.ai/v1",
        base_url_env="MISTRAL_BASE_URL",
        api_key_env="MISTRAL_API_KEY",
        default_model="mistral-medium-latest",
        stream_usage=False,  # it sends usage unasked, and refuses fields that it does not know
        needs_reply_after_tools=True,
    ),
    Provider(
        name="xai",
        api="openai-chat",
        base_url="https://api.x.ai/v1",
        base_url_env="XAI_BASE_URL",
        api_key_env="XAI_API_KEY",
        default_model="grok-4.7",
    ),
    replace(_local("ollama", 11434), has_ps=True),
    _local("llamacpp", 8080, has_props=True),
    replace(_local("vllm", 8000), has_max_model_len=True),
    replace(_local("lmstudio", 1234), has_loaded_instances=True),
    replace(
        _local("local", 0, has_props=True),
        api="local",
        base_url="",
        base_url_env=None,
        default_model="unsloth/Qwen3.5-4B-GGUF",
        context_window=32_768,  # a model's own can take more memory than its weights
    ),
    Provider(name="script", api="script", base_url="", free=True),
)

PRESETS = {provider.name: provider for provider in _PRESETS}
