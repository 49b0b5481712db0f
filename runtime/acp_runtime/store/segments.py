"""Where a log's events are stored. A fork stores only its own, and reads the rest from its sources."""

from typing import NamedTuple

from acp_runtime.ports.store import Row
from acp_runtime.store.engine import Engine, Sql

END = 2**63 - 1
PAGE_ROWS = 256
PAGE_BYTES = 4 * 1024 * 1024


class Segment(NamedTuple):
    session: int  # its number
    last: int  # the last of its events that belongs to this log


Segments = tuple[Segment, ...]  # oldest first, so the log's own session comes last


async def find_segments(sql: Engine | Sql, number: int, base: int | None, base_seq: int) -> Segments:
    """Return the segments of the session with this number and base."""
    if base is None:
        return (Segment(number, END),)
    inherited = await sql.query(
        """WITH RECURSIVE chain (session, last_shared) AS (
            SELECT CAST($1 AS BIGINT), CAST($2 AS BIGINT)
            UNION ALL SELECT base, base_seq FROM sessions JOIN chain ON number = session WHERE base IS NOT NULL
        ) SELECT session, last_shared FROM chain ORDER BY last_shared""",
        *(base, base_seq),
    )
    return (*map(Segment._make, inherited), Segment(number, END))


def through(segments: Segments, seq: int) -> Segments:
    """Return the segments of a log that is cut after event `seq`."""
    earlier = tuple(segment for segment in segments if segment.last < seq)
    return (*earlier, Segment(segments[len(earlier)].session, seq))


async def read_page(engine: Engine, segments: Segments, after: int) -> list[Row]:
    """Return the next page of events. Small ones take one query; large ones, such as images, are measured first."""
    if (segment := next((each for each in segments if after < each.last), None)) is None:
        return []
    # A range and no LIMIT: with stale statistics, PostgreSQL would sort all the rest of the log for each page.
    page = "FROM events WHERE session = $1 AND seq > $2 AND seq <= $3 ORDER BY seq"
    last = min(segment.last, after + PAGE_ROWS)
    if_small = f"CASE WHEN length(body) <= {PAGE_BYTES // PAGE_ROWS} THEN body END"
    rows = await engine.query(f"SELECT seq, at, {if_small}, length(body) {page}", segment.session, after, last)
    if any(row[2] is None for row in rows):
        room = PAGE_BYTES
        for seq, _, _, size in rows:
            if room > 0:
                last, room = seq, room - size
        rows = await engine.query(f"SELECT seq, at, body {page}", segment.session, after, last)
    return [Row(row[0], row[1], row[2]) for row in rows]
