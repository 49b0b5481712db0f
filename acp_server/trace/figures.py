"""Times, counts and money, short enough for a column."""

from collections import Counter

from acp_server.trace.fold import Span
from acp_server.trace.tree import Trace, walk


def duration(microseconds: int) -> str:
    seconds = max(microseconds, 0) / 1e6
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def tokens(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1e3:.1f}k" if count < 999_950 else f"{count / 1e6:.1f}M"


def money(usd: float, estimated: bool) -> str:
    mark = "~" if estimated else ""
    return f"{mark}${usd:.4f}" if usd < 1 else f"{mark}${usd:.2f}"


def columns(span: Span) -> tuple[str, str, str]:
    """Return a span's time, tokens and cost. Each is empty if there is none."""
    return (
        "" if span.kind == "note" else duration(span.end - span.start),
        tokens(total) if (total := span.usage.total) else "",
        "" if span.cost_usd is None else money(span.cost_usd, span.cost_estimated),
    )


def totals(trace: Trace) -> list[tuple[str, str]]:
    """Return the session's totals, each as a figure and its label."""
    root, kinds = trace.root, Counter(span.kind for span, _ in walk(trace.root))
    counts = {
        "turn": sum(span.kind == "turn" for span in root.children),
        "step": kinds["step"],
        "tool call": kinds["tool"],
        "subagent": kinds["agent"],
    }
    figures = [(duration(sum(end - start for start, end in trace.worked)), "at work")]
    figures += [(f"{count:,}", noun + "s" * (count != 1)) for noun, count in counts.items() if count]
    figures += [(tokens(root.usage.input_tokens), "tokens in"), (tokens(root.usage.output_tokens), "tokens out")]
    if root.usage.cache_read_tokens:
        figures.append((tokens(root.usage.cache_read_tokens), "from the cache"))
    return figures if root.cost_usd is None else [*figures, (money(root.cost_usd, root.cost_estimated), "spent")]
