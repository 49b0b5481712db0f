"""Keeps `multiprocessing` from using Unix sockets, which the sandbox refuses.

Every Python that a sandboxed command starts loads this from PYTHONPATH, so it keeps to syntax that all versions read.
"""
# mypy: ignore-errors

import os
import sys


def _prefer_spawn(module):
    if sys.version_info >= (3, 14):  # noqa: UP036 - here the default became `forkserver`
        module._default_context._default_context = module._concrete_contexts["spawn"]


def _prefer_loopback(module):
    module.default_family = "AF_INET"  # for managers


_CHANGES = {"multiprocessing.context": _prefer_spawn, "multiprocessing.connection": _prefer_loopback}


class _ChangeDefaults:
    """An import hook that changes a module's default as soon as the module has defined it."""

    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in _CHANGES else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            _CHANGES[name](module)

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


if sys.version_info >= (3, 4):  # noqa: UP036
    from importlib.machinery import PathFinder

    sys.meta_path.insert(0, _ChangeDefaults())
_load_the_shadowed_module()
