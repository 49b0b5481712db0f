"""Tests of the sandbox are skipped on a machine that has none, except in CI."""

import os

import pytest

from acp_runtime.workspace.sandbox.probe import obstacle

needs_sandbox = pytest.mark.skipif(bool(obstacle()) and not os.environ.get("CI"), reason=f"no sandbox: {obstacle()}")
