"""What a person may type at a request for permission, and what it means."""

from acp_protocol.values.capabilities import Approval, RequestApproval


def choices(request: RequestApproval) -> str:
    always = f", [a]lways here ({', '.join(request.rules)})" if request.rules else ""
    return f"Allow it? [y]es{always}, [n]o, or say what to do instead"


def read_answer(typed: str, request: RequestApproval) -> Approval:
    """Return the approval for a typed line. Anything but a yes rejects the call, and other words go to the model."""
    word = typed.strip().lower()
    if word in ("y", "yes"):
        return Approval(True)
    if word in ("a", "always") and request.rules:
        return Approval(True, remember=True)
    return Approval(False, reason=None if word in ("", "n", "no") else typed.strip())
