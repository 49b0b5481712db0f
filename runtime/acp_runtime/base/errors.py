"""The exceptions that the runtime raises on purpose."""

from acp_runtime.base.text import well_formed


class Failure(Exception):
    """Something that a user can be told. `reason` is a stable word for programs."""

    def __init__(self, reason: str, message: str) -> None:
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
