"""Comparing names that users write."""


def bare(name: str) -> str:
    """Return a name in lower case, without the `_` or `-` that joins its words."""
    return name.lower().replace("_", "").replace("-", "")
