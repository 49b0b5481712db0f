"""A trace as one HTML file.

All of the session's text is in one block of JSON, which the page's script shows as text nodes only. The content
security policy admits that script and that style sheet, by their hashes, and nothing else.
"""

import hashlib
import os
from base64 import b64encode
from importlib.resources import files
from string import Template

import msgspec

from acp_server.trace.describe import sections
from acp_server.trace.figures import columns, totals
from acp_server.trace.fold import Span
from acp_server.trace.tree import Trace, walk


def page(trace: Trace) -> bytes:
    skeleton, style, script = (
        files(__package__).joinpath(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    root = trace.root
    data = {
        "id": root.label,
        "title": root.title,
        "project": os.path.basename(trace.cwd),
        "origin": root.start,
        "totals": totals(trace),
        "worked": [(start - root.start, end - root.start) for start, end in trace.worked],
        "spans": [_row(span, depth, trace) for span, depth in walk(root)],
    }
    inert = msgspec.json.encode(data).decode().replace("<", "\\u003c")  # nothing in it can end its element
    sources = f"script-src {_hash(script)}; style-src {_hash(style)}"
    policy = f"default-src 'none'; {sources}; base-uri 'none'; form-action 'none'"
    return Template(skeleton).substitute(policy=policy, style=style, script=script, data=inert).encode()


def _row(span: Span, depth: int, trace: Trace) -> tuple[object, ...]:
    origin = trace.root.start
    times = span.start - origin, span.end - origin, span.busy and (span.busy[0] - origin, span.busy[1] - origin)
    return span.kind, depth, span.label, span.title, span.status, *times, columns(span), sections(span, trace.cwd)


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
