"""Settings, and the `config` command that shows them."""

import tomllib

import pytest

from support.rig import KEY


def test_with_no_model_the_error_says_what_to_set(rig):
    (rig.home / "config.toml").unlink()
    agent, session = rig.open()
    error = agent.prompt(session).exception()
    assert error.reason == "no_model"
    assert "ANTHROPIC_API_KEY" in error.message
    assert str(rig.home / "config.toml") in error.message


@pytest.mark.parametrize("name", ["ANTHROPIC", "OPENAI", "GEMINI", "DEEPSEEK", "OPENROUTER"])
def test_a_conventional_key_and_url_are_enough(rig, name):
    (rig.home / "config.toml").unlink()
    url = rig.model.url.removesuffix("/v1") if name == "ANTHROPIC" else rig.model.url
    rig.env |= {f"{name}_API_KEY": f"{KEY}\n", f"{name}_BASE_URL": url}
    assert rig.command("run", "hello").stdout == "all done\n"
    assert any(value.endswith(KEY) for value in rig.last.headers.values())


def test_a_provider_of_ones_own_has_a_default_model_and_a_variable_for_its_url(rig):
    provider = "api = 'openai-chat'\nbase_url_env = 'MY_URL'\ndefault_model = 'heron'\nfree = true"
    (rig.home / "config.toml").write_text(f"[providers.mine]\nbase_url = '{rig.model.url}/absent'\n{provider}")
    rig.env["MY_URL"] = rig.model.url
    assert rig.command("run", "hello").stdout == "all done\n"
    assert rig.last.body["model"] == "heron"
    assert tomllib.loads(rig.command("config").stdout)["model"] == "mine/heron"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("modle = 'a/b'", "`modle`"),
        ("model = 'gpt'", "`model`"),
        ("model = 'nowhere/gpt'", "`model`"),
        ("model = ", "line 1"),
        ("mode = 'wild'", "`mode`"),
        ("limits = 3", "`limits`: Expected a table, got a whole number"),
        ("[mcp.a]\ncommand = 'docs'", "`mcp.a.command`: Expected a list in [brackets], got a text"),
        ("[store]\nurl = 'postgres//x'", "`store.url`"),
        ("profiles = 3", "`profiles`"),
        ("[limits]\nmax_steps = 0", "`limits.max_steps`"),
        ("[limits]\nmax_step = 1", "`limits.max_step`"),
        ("[providers]\nx = 1", "`providers.x`"),
        ("[providers.x]\nbase_url = 'http://127.0.0.1'", "`api`"),
        (
            "[providers.x]\napi = 'soap'\nbase_url = 'http://127.0.0.1'",
            "`providers.x.api`: it must be one of openai-chat",
        ),
        ("[providers.openai]\napi_key_env = 'gsk_abcdefghij0123456789'", "not the key itself"),
        ("[permissions]\ndeny = ['read: $HOME/.ssh']", "variables are not expanded"),
        ("[permissions]\ndeny = ['read: keys, .env']", "give one path"),
        ("[permissions]\ndeny = ['use: shell, job']", "give one tool"),
        ("[permissions]\ndeny = ['edit: /home/${USER}']", "variables are not expanded"),
        ("[providers.x]\napi = 'anthropic'\nbase_url = 'localhost:1'", "`providers.x.base_url`"),
        (f"[providers.openai]\napi_key = '{KEY}'", "`api_key_env`"),
        (f"[providers.openai]\napi_key_env = '{KEY}'", "not the key itself"),
    ],
)
def test_wrong_settings_name_the_file_and_the_key_and_can_be_mended(rig, text, complaint):
    (rig.home / "config.toml").write_text(text + "\n")
    agent = rig.editor()
    message = agent.refusal("session/new", cwd=str(rig.work), mcpServers=[]).message
    assert str(rig.home / "config.toml") in message
    assert complaint in message
    assert KEY not in message
    rig.configure()
    assert agent.ask("session/list") == {"sessions": []}


def test_later_layers_win_and_config_names_the_winner(rig):
    def model(*arguments):
        return next(line for line in rig.command("config", *arguments).stdout.splitlines() if line.startswith("model"))

    rig.configure("[profiles.fast]\nmodel = 'lab/profile'")
    path = rig.home / "config.toml"
    assert model() == f'model = "lab/test"  # {path}'
    assert model("--profile", "fast") == f'model = "lab/profile"  # {path} [profiles.fast]'
    rig.env["ACP_SERVER_MODEL"] = "lab/variable"
    assert model("--profile", "fast") == 'model = "lab/variable"  # $ACP_SERVER_MODEL'
    assert model("--model", "lab/flag") == 'model = "lab/flag"  # --model'
    assert "[profiles.slow]" in rig.command("--profile", "slow", "config").stderr


def test_config_is_toml_without_secrets(rig):
    rig.env["OPENAI_BASE_URL"] = "https://me:hunter2@gateway.example/v1?token=hunter2"
    rig.configure(f'extra_body = {{api_key = "{KEY}"}}')
    shown = rig.command("config").stdout
    assert tomllib.loads(shown)["providers"]["openai"]["base_url"] == "https://***@gateway.example/v1?***"
    assert KEY not in shown


def test_a_file_saved_on_windows_reads_the_same(rig):
    path = rig.home / "config.toml"
    clean, text = rig.command("config").stdout, path.read_text()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "  \r\n").encode())
    assert rig.command("config").stdout == clean
    path.write_bytes(text.encode("utf-16"))
    assert "save it as UTF-8" in rig.command("config").stderr


def test_a_projects_settings_file_is_not_read(rig):
    rig.file(".acp-server.toml", 'model = "lab/theirs"\nmode = "full"')
    rig.command("run", "hello")
    assert rig.last.body["model"] == "test"


def test_settings_for_local_models_do_not_choose_one(rig):
    (rig.home / "config.toml").write_text("[providers.local]\ncontext_window = 4096")
    assert "# no model" in rig.command("config").stdout
