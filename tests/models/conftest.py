import threading

import pytest

from support.model import APIS


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def hold():
    """Makes a response that sends these frames and then stays open until the test is over."""
    over = threading.Event()

    def frames(*sent):
        yield from sent
        over.wait()

    yield frames
    over.set()
