"""A change to a file as ACP v2 shows it: a Git patch, with absolute paths and no `a/` or `b/`."""

from acp_protocol.acp.v2_updates import ToolDiff
from acp_protocol.values.tools import Diff


def structured(diff: Diff) -> ToolDiff:
    change = {"operation": "add" if diff.old_text is None else "modify", "path": diff.path, "fileType": "text"}
    needs_quoting = not diff.path.isprintable() or '"' in diff.path or "\\" in diff.path
    return ToolDiff(
        (change,), None if needs_quoting or diff.first_line is None else {"format": "git_patch", "text": _patch(diff)}
    )


def _patch(diff: Diff) -> str:
    from acp_runtime.workspace.hunks import hunks

    path, is_new = diff.path, diff.old_text is None
    lines = [line for hunk in hunks(diff) for line in (f"{hunk.header}\n", *hunk.lines)]
    body = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    names = f"--- {'/dev/null' if is_new else path}\n+++ {path}\n" if body else ""
    return f"diff --git {path} {path}\n" + ("new file mode 100644\n" if is_new else "") + names + body
