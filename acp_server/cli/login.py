"""`acp-server login`: choose a provider, prove that it works, store its key, and make its model the default."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from getpass import getpass
from urllib.parse import urlsplit

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_runtime.ports.model import ModelError
from acp_server.app.login import (
    check_model,
    list_models,
    mcp_server_called,
    set_default_model,
    sign_in_to_chatgpt,
    sign_in_to_mcp,
    sign_out,
)
from acp_server.cli.display import say, warn
from acp_server.settings.credentials import forget_key, forget_keys, store_key
from acp_server.settings.folders import Folders
from acp_server.settings.providers import WORKSPACE_HEADER, load_providers
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags

_MAX_KEY_CHARACTERS = 16_384


def login(arguments: Namespace, flags: Flags) -> int:
    if arguments.mcp is not None:
        if arguments.provider:
            raise Failure("login_failed", "name a provider or an MCP server, not both")
        _mcp(Settings(flags), arguments.mcp, logout=arguments.logout)
        return 0
    if arguments.logout:
        _logout(arguments.provider, flags)
        return 0
    settings = Settings(flags)
    settings.providers = load_providers(settings.layers, settings.config.providers)  # without an old key's workspace
    try:
        name = _choose_provider(settings, arguments.provider or (flags.model or "").partition("/")[0])
        provider = settings.providers[name]
        if provider.problem:
            raise Failure("login_failed", f"{name} cannot be used: {provider.problem}")
        token = _sign_in(settings, name, new_account=arguments.new_account) if provider.sign_in_url else ""
        key = _ask_key(name) if provider.api_key_env and not (token or provider.api_key_command) else ""
        model = _choose_model(settings, name, key or token, flags.model)
        say(f"Checking {model} ...")
        workspace = _check(settings, model, key, "The sign-in is kept." if token else "Nothing was changed.")
    except EOFError:
        raise Failure("login_failed", "the input ended, so nothing was changed") from None
    if key:
        store_key(settings.folders, provider, key, workspace)
        say(f"The key works, and is stored in {settings.folders.store} for you alone.")
    set_default_model(settings.folders.config_file, model, flags.profile)
    say(f"{model} is now the default model, in {settings.folders.config_file}.")
    for variable, ours in ((provider.api_key_env, key), ("ACP_SERVER_MODEL", model)):
        if variable and os.environ.get(variable, "").strip() not in ("", ours):
            say(f"${variable} is set to something else, and wins until you unset it.")
    return 0


def _sign_in(settings: Settings, name: str, *, new_account: bool) -> str:
    if new_account:
        _sign_out(settings.folders, settings.flags.tenant, settings.providers[name].base_url)
    say("Continue with ChatGPT in your browser.")
    token = system.run(sign_in_to_chatgpt, settings, name, new_account)
    say("You are using your ChatGPT plan. Manage its usage at https://chatgpt.com/settings/usage.")
    return token


def _check(settings: Settings, model: str, key: str, outcome: str, workspace: str | None = None) -> str | None:
    """Check that the model answers, and return the workspace that the user named if the key needs one."""
    try:
        system.run(check_model, settings, model, key, warn, workspace)
    except Failure as failure:
        if key and workspace is None and WORKSPACE_HEADER in failure.message:
            return _check(settings, model, key, outcome, _ask_workspace())
        problem = failure.problem if key and isinstance(failure, ModelError) else failure.message
        raise Failure(failure.reason, f"{problem} {outcome}") from None
    return workspace


def _ask_workspace() -> str:
    say("This key is not scoped to one workspace. Their ids are at https://platform.claude.com/settings/workspaces.")
    if sys.stdin.isatty():
        line = input("Workspace id (wrkspc_...): ")
    else:
        line = sys.stdin.buffer.readline(_MAX_KEY_CHARACTERS).decode(errors="replace")
    if not re.fullmatch(r"[A-Za-z0-9_-]+", workspace := line.strip()):
        where = "" if sys.stdin.isatty() else " on the line after the key"
        raise Failure("login_failed", f"give the workspace's id, as in wrkspc_...,{where}. Nothing was changed.")
    return workspace


def _mcp(settings: Settings, name: str, *, logout: bool) -> None:
    server = mcp_server_called(settings, name)
    if not logout:
        count = system.run(sign_in_to_mcp, settings, server)
        say(f"You are signed in to the MCP server {server.name}, which has {count} tool{'' if count == 1 else 's'}.")
    elif not _sign_out(settings.folders, settings.flags.tenant, server.url):
        raise Failure("login_failed", f"you are not signed in to the MCP server {server.name}")


def _sign_out(folders: Folders, tenant: str | None, url: str | None = None) -> bool:
    """Sign out of one server or of all, and return whether there was a sign-in."""
    results = system.run(sign_out, folders, tenant, url)
    for each, was_revoked in results.items():
        caveat = "" if was_revoked else " It did not confirm that the tokens are revoked: disconnect acp-server there."
        say(f"You are signed out of {urlsplit(each).hostname}.{caveat}")
    return bool(results)


def _sign_out_of_provider(flags: Flags, name: str) -> bool:
    settings = Settings(flags)
    provider = settings.providers.get(name)
    return bool(provider and provider.sign_in_url and _sign_out(settings.folders, flags.tenant, provider.base_url))


def _logout(provider: str | None, flags: Flags) -> None:
    """Forget one provider's key, or all keys and sign-ins. That needs no settings, which may be broken."""
    if provider is None:
        forget_keys(Folders.find())
        say("No key is stored any more.")
        _sign_out(Folders.find(), flags.tenant)
    elif forget_key(Folders.find(), provider):
        say(f"The key for {provider} is forgotten.")
    elif not _sign_out_of_provider(flags, provider):
        raise Failure("login_failed", "no key is stored for a provider of that name")


def _choose_provider(settings: Settings, name: str) -> str:
    providers = {name: provider for name, provider in settings.providers.items() if provider.api != "script"}
    if name in providers:
        return name
    if name or not sys.stdin.isatty():  # the name is not repeated: it may be a key, given by mistake
        problem = "there is no such provider; there are" if name else "name a provider, as in `acp-server login NAME`"
        raise Failure("login_failed", f"{problem}: {', '.join(providers)}")
    keyless = (
        each for each in providers.values() if not (each.api_key_env or each.api_key_command or each.sign_in_url)
    )
    servers = [provider.name for provider in keyless if provider.base_url and not provider.problem]
    running = system.run(list_models, settings, servers)
    choices = {name: f"running, with {_first_few(models)}" for name, models in running.items() if models}
    for provider in providers.values():
        if provider.sign_in_url:
            choices[provider.name] = "Continue with ChatGPT, and use your plan"
        elif provider.api_key_command:
            choices[provider.name] = f"gets its key from {provider.api_key_command[0]}"
        elif provider.api_key_env:
            choices[provider.name] = "needs a key" if settings.lacks_key(provider.name) else "has a key"
        elif provider.api == "local":
            choices[provider.name] = f"no key or server: downloads {provider.default_model}"
    return _choose("Provider", choices)


def _choose_model(settings: Settings, name: str, key: str, asked: str | None) -> str:
    provider = settings.providers[name]
    prefix = f"{provider.name}/"
    if asked:
        if not asked.startswith(prefix):
            raise Failure("login_failed", f"--model must start with {prefix}")
        return asked
    current = settings.model if settings.model and settings.model.startswith(prefix) else None
    if current and (key or provider.default_model or not sys.stdin.isatty()):
        return current
    if provider.default_model:
        return prefix + provider.default_model
    models = system.run(list_models, settings, [name], key)[name]
    remedy = f"name one with --model {prefix}MODEL"
    if provider.sign_in_url and models and not sys.stdin.isatty():
        return prefix + models[0]  # OpenAI lists them in the order that it recommends
    if not models:
        raise Failure(
            "login_failed",
            f"{provider.name} lists no models: {remedy if key else f'start it and load one, or {remedy}'}",
        )
    if len(models) > 1 and not sys.stdin.isatty():
        raise Failure("login_failed", f"{provider.name} has {_first_few(models)}: {remedy}")
    return prefix + (models[0] if len(models) == 1 else _choose("Model", dict.fromkeys(models, "")))


def _ask_key(provider: str) -> str:
    if sys.stdin.isatty():
        line = getpass(f"Key for {provider} (it is not shown): ")
    else:
        line = sys.stdin.buffer.readline(_MAX_KEY_CHARACTERS).decode("utf-8-sig", "replace")
    key = line.strip()
    if not key:
        raise Failure("login_failed", "no key was given, so nothing was changed")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise Failure("login_failed", "that is not a key: it holds a space or another character that no key has")
    return key


def _choose(what: str, choices: Mapping[str, str]) -> str:
    numbered = {str(number): name for number, name in enumerate(choices, 1)}
    width = max(map(len, choices))
    for number, name in numbered.items():
        say(f"{number:>3}  {name:{width}}  {choices[name]}".rstrip())
    while True:
        answer = input(f"{what} [1]: ").strip() or "1"
        if (chosen := numbered.get(answer, answer)) in choices:
            return chosen
        say(f"Give a number from 1 to {len(choices)}, or a name.")


def _first_few(models: Sequence[str]) -> str:
    return ", ".join(models[:3]) + (f" and {len(models) - 3} more" if len(models) > 3 else "")
