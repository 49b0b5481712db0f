"""The exceptions that the runtime raises on purpose."""

from typing import Literal

from acp_runtime.base.text import well_formed

# Programs rely on these words, so none is ever renamed.
Reason = Literal[
    "blocked",
    "budget",
    "cancelled",
    "child_crashed",
    "child_failed",
    "child_lost",
    "child_needs_login",
    "child_not_started",
    "child_timeout",
    "compaction_failed",
    "context_overflow",
    "copy_differs",
    "delegation_denied",
    "demo_failed",
    "denied",
    "depth_limit",
    "duplicate",
    "empty_reply",
    "goal_unmet",
    "halted",
    "handed_over",
    "hooks_missing",
    "host_failed",
    "host_timeout",
    "inbox_full",
    "internal",
    "interrupted",
    "invalid_file",
    "invalid_goal",
    "invalid_input",
    "invalid_output",
    "invalid_rule",
    "invalid_schema",
    "invalid_settings",
    "invalid_tool_name",
    "login_failed",
    "mcp_failed",
    "merge_conflict",
    "missing_extra",
    "model_auth",
    "model_rejected",
    "model_unavailable",
    "no_checkpoint",
    "no_model",
    "no_progress",
    "nobody_to_ask",
    "not_trusted",
    "nothing_to_redo",
    "nothing_to_undo",
    "parent_gone",
    "request_too_large",
    "session_busy",
    "session_exists",
    "shutdown",
    "store_failed",
    "store_not_shared",
    "store_too_new",
    "temporal_refused",
    "temporal_unreachable",
    "tenant_fixed",
    "tool_failed",
    "tool_name_clash",
    "total_limit",
    "trust_failed",
    "undo_conflict",
    "unknown_agent",
    "unknown_approval",
    "unknown_capability",
    "unknown_model",
    "unknown_provider",
    "unknown_rule",
    "unknown_session",
    "unknown_tool",
    "unknown_turn",
    "unsupported_capability",
    "worker_mismatch",
    "workflow_ended",
    "workspace_missing",
]


class Failure(Exception):
    """Something that a user can be told. `reason` is a stable word for programs."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


class MissingExtra(Failure):
    def __init__(self, feature: str, extra: str, cause: object) -> None:
        remedy = f"install acp-server again with it, as with `pip install '.[{extra}]'` in its source folder"
        super().__init__("missing_extra", f"{feature} needs the `{extra}` extra ({cause}): {remedy}")


class WorkspaceError(Failure):
    """A file or a search that cannot be had as it was asked for."""

    def __init__(self, message: str) -> None:
        super().__init__("tool_failed", well_formed(message))
