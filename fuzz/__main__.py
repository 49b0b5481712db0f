"""`python -m fuzz` runs every harness for a minute, and `python -m fuzz HARNESS [OPTION | FILE ...]` runs one.

The options are libFuzzer's, such as `-max_total_time=600`. An input that breaks an invariant is saved as
`HARNESS-crash-*` in the temporary folder; name that file to run it again.
"""

import re
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec

import atheris

from fuzz.inputs import mutate

HARNESSES = "framing", "peer", "sse", "replies", "text_calls", "answers", "patches", "merges", "output", "guides"


def compile_with_eager_imports(_, source, path, **__):
    """Compile a module without the word `lazy`. atheris has no build for Python 3.15, and 3.14 does not know it."""
    return compile(re.sub(rb"(?m)^lazy ", b"", source), path, "exec", dont_inherit=True)


def fuzz(name, options):
    SourceFileLoader.source_to_code = compile_with_eager_imports
    sys.modules["acp_runtime"] = module_from_spec(find_spec("acp_runtime"))  # not run, or it would load the whole core
    with atheris.instrument_imports(include=["acp_protocol", "acp_runtime"]):
        harness = import_module(f"fuzz.{name}")

    def check(data):
        try:
            harness.check(data)
        except Exception:
            print(f"the input was {data!r}", flush=True)  # libFuzzer's timer can end the process before it is saved
            raise

    limits = "-max_total_time=60", "-timeout=5", f"-max_len={harness.MAX_BYTES}", "-len_control=0"
    arguments = [name, *limits, f"-artifact_prefix={tempfile.gettempdir()}/{name}-", *options]
    atheris.Setup(arguments, check, custom_mutator=partial(mutate, harness.SEEDS, harness.WORDS))
    atheris.Fuzz()


if __name__ == "__main__":
    if not sys.argv[1:]:
        failed = [name for name in HARNESSES if subprocess.call([sys.executable, "-m", "fuzz", name, "-verbosity=0"])]
        sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
    if sys.argv[1] not in HARNESSES:
        sys.exit(f"no such harness: {sys.argv[1]}; there are: {', '.join(HARNESSES)}")
    fuzz(sys.argv[1], sys.argv[2:])
