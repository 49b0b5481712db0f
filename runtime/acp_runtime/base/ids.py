"""Making random identifiers."""

import os

_ALPHANUMERICS = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_SPELLING = (_ALPHANUMERICS * 5)[:256]


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def new_call_id() -> str:
    """Return nine letters and digits, the one form of id that every model API accepts."""
    return os.urandom(9).translate(_SPELLING).decode()
