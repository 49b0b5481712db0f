import subprocess
import sys

import pytest

from acp_runtime.base.errors import Failure
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.providers import PRESETS, Network


def catalog(**keys):
    return ModelCatalog(PRESETS, keys, Network())


def test_every_preset_opens_once():
    models = catalog(**{name: "key\n" for name, preset in PRESETS.items() if preset.api_key_env})
    for name, preset in PRESETS.items():
        model = f"{name}/{preset.default_model or 'm'}"
        assert models.open(model) is models.open(model)


@pytest.mark.parametrize("name", ["nobody/m", "ollama", "ollama/", ""])
def test_an_unknown_model_names_the_providers(name):
    with pytest.raises(Failure, match="anthropic, openai, gemini") as caught:
        catalog().open(name)
    assert caught.value.reason == "unknown_model"


@pytest.mark.parametrize("keys", [{}, {"openai": " "}, {"openai": "secret\r\nX-Evil: 1"}, {"openai": "secret…"}])
def test_a_missing_or_impossible_key_names_its_variable(keys):
    with pytest.raises(Failure, match="OPENAI_API_KEY") as caught:
        catalog(**keys).open("openai/m")
    assert caught.value.reason == "model_auth"
    assert "secret" not in caught.value.message


def test_only_the_client_in_use_is_imported():
    program = """
import sys
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.providers import PRESETS, Network
assert "pycurl" not in sys.modules
ModelCatalog(PRESETS, {}, Network()).open("ollama/m")
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    clients = {f"acp_runtime.models.apis.{name}" for name in ("openai_chat", "openai_responses", "anthropic", "script")}
    assert loaded & {*clients, "email", "urllib.request"} == {"acp_runtime.models.apis.openai_chat"}


def test_a_local_model_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(Failure, match=r"`local` extra"):
        catalog().open("local/m.gguf")
