"""Finds a model's GGUF file: on disk, in Hugging Face's cache, or on the hub. These calls block."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from acp_runtime.models.local.reports import Downloading

_USUAL_QUANT = "Q4_K_M"  # also llama.cpp's default
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


class Unavailable(Exception):
    """The message names the cause and the remedy."""


def locate(source: str, report: Callable[[Downloading], None]) -> str:
    path = os.path.abspath(os.path.expanduser(source))
    if os.path.isfile(path):
        return path
    named = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::(.+))?", source)
    if named is None or named[1].endswith(".gguf"):
        raise Unavailable(f"there is no file {path}. Name a GGUF file, or a repository as local/OWNER/NAME[:QUANT]")
    repository, quant = named.groups()
    try:
        return _cached(repository, quant) or _download(repository, quant, report)
    except errors.GatedRepoError:
        raise Unavailable(f"{repository} is gated. Accept its terms on Hugging Face, and set HF_TOKEN") from None
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        problem = f"there is no file {path}, and no repository {repository} on Hugging Face"
        raise Unavailable(f"{problem}. Check the name, or set HF_TOKEN if it is private") from None
    except (OSError, httpx2.HTTPError) as error:
        raise Unavailable(f"it cannot be downloaded ({error}). Check the network, the disk and HF_ENDPOINT") from None


def _choose(files: Iterable[str], quant: str | None) -> list[str]:
    """Return the files of one model: several if it is split, and none if no model matches `quant`."""
    models = sorted(name for name in files if name.endswith(".gguf") and "mmproj" not in name.lower())
    wanted = re.compile(rf"(^|[-._/]){re.escape((quant or _USUAL_QUANT).removesuffix('.gguf'))}\.gguf$", re.IGNORECASE)
    wholes = {_SHARD.sub("", name) for name in models}
    fitting = wholes if quant is None and len(wholes) == 1 else set(filter(wanted.search, wholes))
    chosen = min(sorted(fitting), key=len, default=None)
    return [name for name in models if _SHARD.sub("", name) == chosen]


def _cached(repository: str, quant: str | None) -> str | None:
    """Return the path of a model that was downloaded before, without using the network."""
    snapshots = Path(hub.constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    for snapshot in sorted(snapshots.glob("*"), key=os.path.getmtime, reverse=True):
        names = [file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*.gguf") if file.exists()]
        files = _choose(names, quant)
        if files and (not _SHARD.search(files[0]) or files[0].endswith(f"-of-{len(files):05}.gguf")):
            return str(snapshot / files[0])
    return None


def _download(repository: str, quant: str | None, report: Callable[[Downloading], None]) -> str:
    offered = [name for name in hub.list_repo_files(repository) if name.endswith(".gguf")]
    if not offered:
        raise Unavailable(f"{repository} has no GGUF file. Such repositories usually have names that end in -GGUF")
    files = _choose(offered, quant)
    if not files:
        problem = f"{repository} has no {quant or _USUAL_QUANT}"
        raise Unavailable(f"{problem}. After a colon, name the quant of one of: {', '.join(offered[:30])}")
    paths = [hub.hf_hub_download(repository, name, tqdm_class=_reporting(name, report)) for name in files]
    return paths[0]


def _reporting(file: str, report: Callable[[Downloading], None]) -> type[tqdm]:
    class Reporting(tqdm):
        def __init__(self, **options: Any) -> None:
            self._is_first = not options.get("position")  # Xet has a second bar, for what is on disk
            super().__init__(**options | {"disable": False})  # type: ignore[no-untyped-call]

        def display(self, *_: object, **__: object) -> None:
            if self._is_first and self.total:
                report(Downloading(file, int(self.n), int(self.total)))

    return Reporting
