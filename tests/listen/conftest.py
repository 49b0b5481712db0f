import pytest

from support.listener import TOKEN, Listener


@pytest.fixture
def listen(rig):
    """Start a listener whose default tenant has `TOKEN`, with more settings."""
    rig.env["ACP_SERVER_TOKEN"] = TOKEN

    def listen(settings="", *arguments):
        rig.configure(settings)
        return rig.stack.enter_context(Listener(rig.env, rig.root, *arguments))

    return listen
