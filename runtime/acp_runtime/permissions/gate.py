"""The built-in security gate: the user's rules, the mode, the workspace's bounds and what the user always allows."""

from collections.abc import Collection, Iterable

from anyio import to_thread

from acp_protocol.values.capabilities import Authorization, AuthorizeTool, Screening, ScreenInput
from acp_runtime.base.advice import NO_OTHER_WAY
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within, may_be_within, shortened
from acp_runtime.base.redaction import KnownKeys, Secrets
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.grants import Grants
from acp_runtime.permissions.guarded import is_guarded
from acp_runtime.permissions.rules import EDIT_WORKSPACE, Rule, Rules
lazy from acp_runtime.permissions.command_rules import command_rules
lazy from acp_runtime.permissions.readers import Unclear, files_read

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
        if answer.decision == "deny" or request.access.kind != "execute" or request.access.sandboxed:
            return answer
        return _strictest([answer, *await self._by_files_read(request)])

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
        if request.mode == "plan":
            return Authorization("deny", "Plan mode allows no edits, commands or other changes.")
        if kind == "write":
            return self._write(request)
        if kind == "execute":
            return self._execute(request)
        if kind == "external" and not self._rules.allows_name("use", target):
            return self._unless_granted(request, "This calls an MCP tool.", f"use: {target}")
        return _ALLOW

    def _read(self, request: AuthorizeTool, path: str) -> Authorization:
        roots = _roots(request)
        if self._bounds.is_protected(path):
            return _always_ask("This reads the agent's own settings or data.")
        if self._bounds.is_secret(path, roots):
            return _always_ask(f"This reads {shortened(path, request.cwd)}, which may hold secrets.")
        if any(may_be_within(folder, path) for folder in self._bounds.protected):
            return _always_ask("This folder holds the agent's own settings or data.")
        if any(is_within(path, root) for root in roots) or self._rules.allows_path("read", path, roots):
            return _ALLOW
        return self._unless_granted(request, "This reads outside the workspace.", f"read: {path}")

    def _write(self, request: AuthorizeTool) -> Authorization:
        path, roots = request.access.target, _roots(request)
        if self._bounds.is_secret(path, roots):  # an edit's errors would tell of its text
            return _always_ask("This file may hold secrets.")
        if self._bounds.is_protected(path) or is_guarded(path, roots):
            return Authorization("ask", "This file can grant permissions or make commands run.")
        if self._rules.allows_path("edit", path, roots):
            return _ALLOW
        if not any(is_within(path, root) for root in roots):
            return self._unless_granted(request, "This writes outside the workspace.", f"edit: {path}")
        if request.mode in ("edit", "auto"):
            return _ALLOW
        return self._unless_granted(request, "This changes a file.", EDIT_WORKSPACE)

    def _execute(self, request: AuthorizeTool) -> Authorization:
        line, sandboxed = request.access.target, request.access.sandboxed
        if request.mode == "auto" and sandboxed:
            return _ALLOW
        action = "This runs a command" + (" outside the sandbox" if request.mode == "auto" else "")
        if (rules := command_rules(line, self._rules.allows_command)) is None:
            return self._ask(request, f"{action}, and is too complex to remember.")
        return self._unless_granted(request, f"{action}.", *rules)

    async def _by_files_read(self, request: AuthorizeTool) -> list[Authorization]:
        """Judge each file that a command would read, as if `read_file` had asked for it."""
        roots, is_free = _roots(request), request.mode == "full"
        if is_free and not (self._rules.deny or self._rules.ask):
            return []
        try:
            named, reached = await files_read(request.access.target, roots, self._bounds, only_readers=is_free)
        except Unclear as unclear:
            return [_always_ask(f"It is not clear which files this reads: {unclear.message}.")]
        return await to_thread.run_sync(self._judge_files, request, named, reached) if named or reached else []

    def _judge_files(self, request: AuthorizeTool, named: dict[str, bool], reached: list[str]) -> list[Authorization]:
        """A denied file that a reader names is refused. One that a command only may read asks."""
        roots = _roots(request)
        denied, asked = self._rules.against_paths("read", roots), self._rules.asking().against_paths("read", roots)
        answers = []
        for path in (*named, *reached):
            if (rule := denied(path)) and named.get(path):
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


def _forbidden_by(rule: Rule) -> Authorization:
    return Authorization("deny", f"The user's rule `{rule.text}` forbids this.{NO_OTHER_WAY}")


def _roots(request: AuthorizeTool) -> tuple[str, ...]:
    return request.cwd, *request.roots
