"""The built-in security gate: the user's rules, the mode, the workspace's bounds and what the user always allows."""

import os
from collections.abc import Collection, Iterable, Sequence

from anyio import to_thread
from msgspec.structs import replace

from acp_protocol.values.capabilities import Authorization, AuthorizeTool, Screening, ScreenInput
from acp_runtime.base.advice import NO_OTHER_WAY
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within, may_be_within, shortened
from acp_runtime.base.redaction import KnownKeys, Secrets
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.grants import Grants
from acp_runtime.permissions.guarded import is_guarded
from acp_runtime.permissions.repositories import work_tree_of
from acp_runtime.permissions.rules import EDIT_WORKSPACE, Rule, Rules
from acp_runtime.permissions.secret_files import store_around
from acp_runtime.ports.mcp import MCP_PREFIX
lazy from acp_runtime.permissions.command_rules import command_rules, leaves_arguments_open
lazy from acp_runtime.permissions.files_read import Unclear, reached_by, readings_of
lazy from acp_runtime.permissions.readers import reading_programs

MAX_REMEMBERED_RULES = 12  # for one request: more would not be read
_MAX_QUICK_CHARS = 1000  # a longer command line is analysed in a thread, so that other sessions go on
_ALLOW = Authorization("allow")


class BuiltinGate:
    """Decides which calls may run, and redacts `secrets`, which are our own keys."""

    def __init__(
        self, grants: Grants, bounds: Bounds, secrets: Collection[str], known: KnownKeys | None = None
    ) -> None:
        self._grants = grants
        self._bounds = bounds
        self._rules = bounds.rules
        self._secrets = Secrets.of_keys(secrets)
        self._known = known or KnownKeys()  # those that were fetched since the settings were read

    async def authorize_tool(self, request: AuthorizeTool) -> Authorization:
        """Return the strictest of what the user's rules, the mode and a command's files call for."""
        if len(request.access.target) > _MAX_QUICK_CHARS:
            answer = await to_thread.run_sync(self._by_rules_and_mode, request, abandon_on_cancel=True)
        else:
            answer = self._by_rules_and_mode(request)
        if answer.decision == "deny" or request.access.kind != "execute":
            return answer
        answers = [answer, *await self._by_files_read(request)]
        if request.copy:  # it may have links and files that the project has not
            in_copy = replace(request, cwd=request.copy, roots=_roots(request))
            answers += await self._by_files_read(in_copy)
        return _strictest(answers)

    async def screen_input(self, request: ScreenInput) -> Screening:
        text = self._known.redact(self._secrets.redact(request.text))
        return Screening("pass") if text == request.text else Screening("redact", text, "It held an API key.")

    def _by_rules_and_mode(self, request: AuthorizeTool) -> Authorization:
        return _strictest([self._by_rules(request), self._by_mode(request)])

    def _by_rules(self, request: AuthorizeTool) -> Authorization:
        try:
            if rule := _rule_against(self._rules, request):
                return _forbidden_by(rule)
        except Failure as unclear:
            return Authorization("deny", unclear.message)
        try:
            rule = _rule_against(self._rules.asking(), request)
        except Failure:
            return _always_ask("You have rules that ask about commands, and this one cannot be analysed.")
        return _always_ask(f"Your rule `{rule.text}` asks about this.") if rule else _ALLOW

    def _by_mode(self, request: AuthorizeTool) -> Authorization:
        kind, target = request.access.kind, request.access.target
        if kind == "none" or request.mode == "full":
            return _ALLOW
        if kind == "read":
            return self._read(request, target)
        if kind == "network":
            if self._rules.allows_name("fetch", target):
                return _ALLOW
            return self._unless_granted(request, "This reaches the network.", f"fetch: {target}")
        if request.mode == "plan" and not request.access.read_only:
            return Authorization(
                "deny", "Plan mode allows no edits or other changes, and no commands but plain readers."
            )
        if kind == "write":
            return self._write(request)
        if kind == "execute":
            return self._execute(request)
        if kind == "external" and not self._rules.allows_name("use", target):
            what = "an MCP tool" if target.startswith(MCP_PREFIX) else "a plugin's tool"
            return self._unless_granted(request, f"This calls {what}.", f"use: {target}")
        return _ALLOW

    def _read(self, request: AuthorizeTool, path: str) -> Authorization:
        roots = _roots(request)
        if self._bounds.is_protected(path):
            return _always_ask("This reads the agent's own settings or data.")
        if self._bounds.is_secret(path, roots):
            return _always_ask(f"This reads {shortened(path, request.cwd)}, which may hold secrets.")
        if any(may_be_within(folder, path) for folder in self._bounds.protected):
            return _always_ask("This folder holds the agent's own settings or data.")
        is_temporary = request.access.kind == "read" and request.access.sandboxed
        if is_temporary or _is_inside(path, roots) or self._rules.allows_path("read", path, roots):
            return _ALLOW
        return self._unless_granted(request, "This reads outside the workspace.", f"read: {path}")

    def _write(self, request: AuthorizeTool) -> Authorization:
        path, roots = request.access.target, _roots(request)
        if self._bounds.is_secret(path, roots):  # an edit's errors would quote its text
            return _always_ask("This file may hold secrets.")
        if self._bounds.is_protected(path) or is_guarded(path, roots):
            return Authorization("ask", "This file can grant permissions or make commands run.")
        if self._rules.allows_path("edit", path, roots):
            return _ALLOW
        if not _is_inside(path, roots) and not request.access.sandboxed:
            return self._unless_granted(request, "This writes outside the workspace.", f"edit: {path}")
        if request.mode in ("edit", "auto"):
            return _ALLOW
        return self._unless_granted(request, "This changes a file.", EDIT_WORKSPACE)

    def _execute(self, request: AuthorizeTool) -> Authorization:
        access, roots = request.access, _roots(request)
        if access.read_only:
            # Git reads its whole repository, of which the workspace may be only a part.
            work_trees = map(work_tree_of, roots) if "git" in reading_programs(access.target) else ()
            if all(each is None or _is_inside(each, roots) for each in work_trees):
                return _ALLOW
        elif request.mode == "auto" and access.sandboxed:
            return _ALLOW

        def is_inside(folder: str) -> bool:
            return ".." not in folder and _is_inside(os.path.realpath(os.path.join(request.cwd, folder)), roots)

        action = "This runs a command" + (" outside the sandbox" * (request.mode == "auto" and not access.sandboxed))
        if (rules := command_rules(access.target, self._rules.allows_command, is_inside)) is None:
            return self._ask(request, f"{action}, and is too complex to remember.")
        return self._unless_granted(request, f"{action}.", *rules)

    async def _by_files_read(self, request: AuthorizeTool) -> list[Authorization]:
        """Judge each file that a command would read, as if `read_file` had asked for it."""
        access, roots = request.access, _roots(request)
        if request.mode == "full" and not self._rules.restricts_reading():
            return []
        may_read_anywhere = access.sandboxed and not access.read_only
        hides_restricted = access.read_only and "git" not in reading_programs(access.target)

        def matters_too(words: Sequence[str]) -> bool:
            is_unasked_anyway = request.mode == "full" or may_read_anywhere
            return access.read_only or (not is_unasked_anyway and leaves_arguments_open(words, self._rules))

        try:
            readings = await to_thread.run_sync(readings_of, access.target, roots[0], self._bounds.home, matters_too)
        except Unclear as unclear:
            return [] if may_read_anywhere else [_ask_about_unclear(unclear)]
        files: dict[str, bool] = {}  # for each, whether it is sure to be shown
        for reading in readings:
            trees = [] if hides_restricted else reading.trees
            if may_read_anywhere and not reading.from_git:
                trees = [tree for tree in trees if not _is_inside(tree, roots)]
            try:
                reached = await reached_by(reading._replace(trees=trees), roots, self._bounds)
            except Unclear as unclear:
                return [_ask_about_unclear(unclear)]
            paths = [*reading.paths.values(), *reached]
            if may_read_anywhere:
                paths = await to_thread.run_sync(self._exposed_in_sandbox, paths, roots, reading.from_git)
            certain = set(reading.paths.values()) if reading.is_certain else ()
            files |= {path: path in certain or files.get(path, False) for path in paths}
        return await to_thread.run_sync(self._judge_files, request, files) if files else []

    def _exposed_in_sandbox(self, paths: list[str], roots: Sequence[str], from_git: bool) -> list[str]:
        """Return the restricted files among `paths` that `auto` mode's sandbox neither hides nor redacts."""
        is_denied, home = self._rules.restricting().against_paths("read", roots), self._bounds.home
        if from_git:  # no mount hides what git has stored
            return [path for path in paths if is_denied(path) or self._bounds.is_secret(path, roots)]
        outside = (path for path in paths if not _is_inside(path, roots) and not store_around(path, home))
        return [path for path in outside if self._bounds.is_secret(path, roots) and not is_denied(path)]

    def _judge_files(self, request: AuthorizeTool, files: dict[str, bool]) -> list[Authorization]:
        """Judge each file. A denied one is refused if it is sure to be shown, and asks otherwise."""
        roots = _roots(request)
        denied, asked = self._rules.against_paths("read", roots), self._rules.asking().against_paths("read", roots)
        answers = []
        for path, is_certain in files.items():
            if (rule := denied(path)) and is_certain:
                answers.append(_forbidden_by(rule))
            elif rule := rule or asked(path):
                name = shortened(path, request.cwd)
                answers.append(_always_ask(f"This may read {name}, which your rule `{rule.text}` covers."))
            elif request.mode != "full":
                answers.append(self._read(request, path))
        return answers

    def _unless_granted(self, request: AuthorizeTool, reason: str, *rules: str) -> Authorization:
        missing = tuple(rule for rule in rules if not self._grants.allows(request.cwd, rule))
        return self._ask(request, reason, missing) if missing else _ALLOW

    def _ask(self, request: AuthorizeTool, reason: str, rules: tuple[str, ...] = ()) -> Authorization:
        return _ALLOW if self._rules.allows_name("use", request.tool) else Authorization("ask", reason, rules)


def _rule_against(rules: Rules, request: AuthorizeTool) -> Rule | None:
    """Return the first deny rule that covers the call. Raises `Failure` for a command that cannot be analysed."""
    target = request.access.target
    if rule := rules.against_name("use", request.tool, request.arguments):
        return rule
    match request.access.kind:
        case "read":
            return rules.against_paths("read", _roots(request))(target)
        case "write":
            return rules.against_paths("edit", _roots(request))(target)
        case "execute":
            return rules.against_line(target)
        case "network":
            return rules.against_name("fetch", target)
        case "external":
            return rules.against_name("use", target)
    return None


def _strictest(answers: Iterable[Authorization]) -> Authorization:
    """Combine answers. "Always allow" is offered only if it would settle every question."""
    questions = []
    for answer in answers:
        if answer.decision == "deny":
            return answer
        if answer.decision == "ask":
            questions.append(answer)
    if not questions:
        return _ALLOW
    reasons = dict.fromkeys(each.reason or "" for each in questions)
    rules = tuple(dict.fromkeys(rule for each in questions for rule in each.rules))
    can_remember = all(each.rules for each in questions) and len(rules) <= MAX_REMEMBERED_RULES
    needs_user = any(each.needs_user for each in questions)
    return Authorization("ask", " ".join([*reasons][:3]), rules if can_remember else (), needs_user)


def _always_ask(reason: str) -> Authorization:
    return Authorization("ask", reason, needs_user=True)


def _ask_about_unclear(unclear: Failure) -> Authorization:
    return _always_ask(f"It is not clear which files this reads: {unclear.message}.")


def _is_inside(path: str, roots: Sequence[str]) -> bool:
    return any(is_within(path, root) for root in roots)


def _forbidden_by(rule: Rule) -> Authorization:
    return Authorization("deny", f"The user's rule `{rule.text}` forbids this.{NO_OTHER_WAY}")


def _roots(request: AuthorizeTool) -> tuple[str, ...]:
    return request.cwd, *request.roots
