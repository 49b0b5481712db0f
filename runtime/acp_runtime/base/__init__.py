"""Small helpers that know nothing of sessions: errors, ids, concurrency, text, paths, diffs and redaction."""
