"""Makes `spawn` the default of `multiprocessing` in the sandbox, where `forkserver` cannot open its Unix socket.

Every Python that a sandboxed command starts loads this from PYTHONPATH, so it keeps to syntax that all versions read.
"""
# mypy: ignore-errors

import os
import sys


class _PreferSpawn:
    """An import hook that changes the default as soon as `multiprocessing` has defined it."""

    def find_spec(self, name, path=None, target=None):
        if name != "multiprocessing.context":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            module._default_context._default_context = module._concrete_contexts["spawn"]

        spec.loader.exec_module = execute_and_change
        return spec


def _load_the_shadowed_module():
    """Take this folder off the path, and import the `sitecustomize` that Python would have found without it."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


if sys.version_info >= (3, 14):  # noqa: UP036
    from importlib.machinery import PathFinder

    sys.meta_path.insert(0, _PreferSpawn())
_load_the_shadowed_module()
