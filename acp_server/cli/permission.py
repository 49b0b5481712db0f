"""What a person may type at a request for permission, and what it means."""

from acp_protocol.values.capabilities import Approval, RequestApproval


def choices(request: RequestApproval) -> str:
    if request.modes:
        return f"Name the mode to go on in ({', '.join(request.modes)}), say [n]o, or say what to change"
    always = f", [a]lways here ({', '.join(request.rules)})" if request.rules else ""
    return f"Allow it? [y]es{always}, [n]o, or say what to do instead"


def read_answer(typed: str, request: RequestApproval) -> Approval:
    """Return the approval for a typed line. Anything but a yes rejects the call, and other words go to the model."""
    word = typed.strip().lower()
    if mode := next((each for each in request.modes if each == word), None):
        return Approval(True, mode=mode)
    if word in ("y", "yes"):
        return Approval(True)
    if word in ("a", "always") and request.rules:
        return Approval(True, remember=True)
    return Approval(False, reason=None if word in ("", "n", "no") else typed.strip())
