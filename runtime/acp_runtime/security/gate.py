"""The built-in security gate: the user's rules, the mode, the workspace's bounds and what the user always allows."""

from collections.abc import Collection, Sequence

from anyio import to_thread

from acp_protocol.values.capabilities import Authorization, AuthorizeTool, Screening, ScreenInput
from acp_runtime.failure import Failure
from acp_runtime.security.grants import Grants
from acp_runtime.security.guarded import is_guarded
from acp_runtime.security.redaction import redact, with_halves
from acp_runtime.security.rules import EDIT_WORKSPACE, NO_RULES, Rule, Rules
from acp_runtime.workspace.paths import is_within, may_be_within

_ALLOW = Authorization("allow")
_MAX_QUICK_CHARS = 1000  # a longer command line is analysed in a thread, so that other sessions go on


class BuiltinGate:
    """`protected` are the resolved folders of our own settings and data, and `secrets` our keys."""

    def __init__(
        self, grants: Grants, protected: Sequence[str], secrets: Collection[str], rules: Rules = NO_RULES
    ) -> None:
        self._grants = grants
        self._protected = protected
        self._rules = rules
        self._secrets = with_halves(secrets)

    async def authorize_tool(self, request: AuthorizeTool) -> Authorization:
        if len(request.access.target) > _MAX_QUICK_CHARS:
            return await to_thread.run_sync(self._authorize, request, abandon_on_cancel=True)
        return self._authorize(request)

    def _authorize(self, request: AuthorizeTool) -> Authorization:
        try:
            if rule := self._rule_against(self._rules, request):
                return Authorization("deny", f"The user's rule `{rule.text}` forbids this. Do not try it another way.")
        except Failure as unclear:
            return Authorization("deny", unclear.message)
        answer = self._by_mode(request)
        if answer.decision == "deny":
            return answer
        try:
            if rule := self._rule_against(self._rules.asking(), request):
                return Authorization("ask", f"Your rule `{rule.text}` asks about this.")
        except Failure:
            return Authorization("ask", "You ask to be asked about some commands, and this one cannot be analysed.")
        return answer

    def _by_mode(self, request: AuthorizeTool) -> Authorization:
        kind, target = request.access.kind, request.access.target
        if kind == "none" or request.mode == "full":
            return _ALLOW
        if kind == "read":
            return self._read(request)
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

    async def screen_input(self, request: ScreenInput) -> Screening:
        text = redact(request.text, self._secrets)
        return Screening("pass") if text == request.text else Screening("redact", text, "It held an API key.")

    def _rule_against(self, rules: Rules, request: AuthorizeTool) -> Rule | None:
        target = request.access.target
        if rule := rules.against_name("use", request.tool):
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

    def _read(self, request: AuthorizeTool) -> Authorization:
        path, roots = request.access.target, _roots(request)
        if self._is_protected(path):
            return Authorization("ask", "This reads the agent's own settings or data.")
        if any(may_be_within(folder, path) for folder in self._protected):
            return Authorization("ask", "This folder holds the agent's own settings or data.")
        if any(is_within(path, root) for root in roots) or self._rules.allows_path("read", path, roots):
            return _ALLOW
        return self._unless_granted(request, "This reads outside the workspace.", f"read: {path}")

    def _write(self, request: AuthorizeTool) -> Authorization:
        path, roots = request.access.target, _roots(request)
        if self._is_protected(path) or is_guarded(path, roots):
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
        from acp_runtime.security.command_rules import command_rules  # loads tree-sitter

        action = "This runs a command" + (" outside the sandbox" if request.mode == "auto" else "")
        if (rules := command_rules(line, self._rules.allows_command)) is None:
            return self._ask(request, f"{action}, and is too complex to remember.")
        return self._unless_granted(request, f"{action}.", *rules)

    def _unless_granted(self, request: AuthorizeTool, reason: str, *rules: str) -> Authorization:
        missing = tuple(rule for rule in rules if not self._grants.allows(request.cwd, rule))
        return self._ask(request, reason, missing) if missing else _ALLOW

    def _ask(self, request: AuthorizeTool, reason: str, rules: tuple[str, ...] = ()) -> Authorization:
        return _ALLOW if self._rules.allows_name("use", request.tool) else Authorization("ask", reason, rules)

    def _is_protected(self, path: str) -> bool:
        return any(may_be_within(path, folder) for folder in self._protected)


def _roots(request: AuthorizeTool) -> tuple[str, ...]:
    return request.cwd, *request.roots
