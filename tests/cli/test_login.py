"""`acp-server login`. Every provider is pointed at the test's own model."""

import tomllib

import pytest

from acp_runtime.models.providers import PRESETS
from support.model import Model, Reply, say

KEY = "sk-stored-0123456789"


@pytest.fixture
def config(rig):
    rig.env |= {preset.base_url_env: f"{rig.model.url}/absent" for preset in PRESETS.values() if preset.base_url_env}
    rig.env["DEEPSEEK_BASE_URL"] = rig.env["OLLAMA_BASE_URL"] = rig.model.url
    rig.otherwise = lambda request: (
        say("OK") if request.headers.get("authorization", KEY).endswith(KEY) else Reply(["bad key"], status=401)
    )
    (rig.home / "config.toml").unlink()
    return rig.home / "config.toml"


def login(rig, *arguments, key=f"{KEY}\n"):
    return rig.command("login", *arguments, stdin=None, input=key)


def on_a_terminal(rig, *dialogue):
    return rig.on_a_terminal(["login"], *dialogue, ("default model", ""))


def test_a_piped_key_is_private_used_bound_to_its_url_and_forgotten(rig, config):
    done = login(rig, "deepseek", key=f"\ufeff{KEY} \r\n")
    assert (done.returncode, KEY in done.stdout + done.stderr + config.read_text()) == (0, False)
    assert (rig.home / "store/keys.json").stat().st_mode & 0o777 == 0o600
    assert "the variable is not set, and a key is stored" in rig.command("config").stdout
    assert rig.command("run", "hi").returncode == 0
    assert rig.last.headers["authorization"] == f"Bearer {KEY}"

    with Model(lambda _: say("mine now")) as elsewhere:
        rig.env["DEEPSEEK_BASE_URL"] = elsewhere.url
        assert "stored for another base_url" in rig.command("doctor").stdout
        assert "acp-server login deepseek" in rig.command("run", "hi").stderr
    assert not elsewhere.requests

    assert login(rig, "deepseek", "--logout").returncode == 0
    assert KEY.encode() not in rig.stored()


@pytest.mark.parametrize(
    ("arguments", "key", "said"),
    [
        (["deepseek"], "sk-wrong-0123456789", "bad key"),
        (["deepseek"], "", "no key was given"),
        (["deepseek"], "export KEY=sk-wrong-0123456789", "not a key"),
        (["sk-wrong-0123456789"], "", "anthropic, openai"),
        (["ollama"], "", "lists no models"),
    ],
)
def test_a_failure_changes_nothing_and_repeats_no_key(rig, config, arguments, key, said):
    done = login(rig, *arguments, key=key)
    assert (done.returncode, list(rig.home.iterdir())) == (1, [])
    assert said in done.stderr
    assert "sk-wrong" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ('\ufeff# mine\r\nmodel = "vllm/a"  # why\r\n', '\ufeff# mine\r\nmodel = "deepseek/m"  # why\r\n', []),
        ("# small\n[limits]\nmax_steps=3 ", 'model = "deepseek/m"\n# small\n[limits]\nmax_steps=3 ', []),
        ("[profiles.w]\nmode = 'plan'", "model = \"deepseek/m\"\n[profiles.w]\nmode = 'plan'", []),
        ("[profiles.w]\r\n", '[profiles.w]\r\nmodel = "deepseek/m"\r\n', ["--profile", "w"]),
    ],
)
def test_the_rest_of_the_config_stays_byte_for_byte(rig, config, before, after, options):
    config.symlink_to(real := rig.file("dotfiles.toml", before))
    assert login(rig, "--model", "deepseek/m", *options).returncode == 0
    assert real.read_bytes() == after.encode()


def test_a_damaged_file_of_keys_names_a_remedy_that_works(rig, config):
    (rig.home / "store").mkdir()
    (rig.home / "store/keys.json").write_text('{"deepseek": {"key": "sk-')
    assert "login --logout" in login(rig, "deepseek").stderr
    assert [login(rig, "--logout").returncode, login(rig, "deepseek").returncode] == [0, 0]


def test_a_terminal_does_not_show_the_key(rig, config):
    screen = on_a_terminal(rig, ("Provider [1]", "99"), ("Provider [1]", "deepseek"), ("not shown", KEY))
    assert (KEY in screen, "ollama" in screen, KEY.encode() in rig.stored()) == (False, False, True)


def test_a_running_local_server_is_offered_first_with_its_models(rig, config):
    rig.model.pages["/v1/models"] = {"data": [{"id": name} for name in ("nomic-embed", "a\x1b[2J", "qwen3:8b")]}
    screen = on_a_terminal(rig, ("Provider [1]", ""), ("Model [1]", "2"))
    assert tomllib.loads(config.read_text()) == {"model": "ollama/qwen3:8b"}
    assert "\x1b[2J" not in screen


def test_open_sessions_follow_a_provider_to_another_api(rig):
    agent, session = rig.open()
    rig.turn(agent, session, text="a heron")
    rig.configure(api="anthropic")
    assert rig.command("login", "lab", input=KEY, stdin=None).returncode == 0
    rig.turn(agent, session)
    assert (rig.last.api, "a heron" in rig.last.text) == ("anthropic", True)
