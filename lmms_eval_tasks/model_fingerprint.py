"""Detect changes to a model's weights and configuration."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from faithful_core.hashing import hash_file, hash_json

_WEIGHTS_ARGUMENT_PATTERN = re.compile(
    "pretrained|model|peft|lora|adapter|checkpoint|ckpt|weights|^path$"
)
_TRANSFORMERS_WEIGHT_SUFFIXES = (".safetensors", ".bin")
_WEIGHT_SUFFIXES = (*_TRANSFORMERS_WEIGHT_SUFFIXES, ".pt", ".pth", ".ckpt", ".gguf")
_CONFIG_SUFFIXES = (".json", ".jinja")


def compute_model_fingerprint(model_args: Mapping[str, Any]) -> str | None:
    """Return a hash of the state of the files, directories and Hub models that `model_args` names.

    It covers file sizes and modification times, or the Hub commit. It is None if no argument names
    weights that are on this machine.
    """
    revision = model_args.get("revision")
    states = {
        name: state
        for name, value in model_args.items()
        if _WEIGHTS_ARGUMENT_PATTERN.search(name) and isinstance(value, str | Path) and value
        if (state := _stat_model_files(Path(value)) or find_cached_commit(str(value), revision))
    }
    return hash_json(states)[:16] if states else None


def find_path_arguments(model_args: Mapping[str, Any]) -> list[str]:
    """Return the names of the `model_args` whose values have a directory part, and exist."""
    return [
        name
        for name, value in model_args.items()
        if isinstance(value, str | Path) and os.sep in str(value) and os.path.lexists(value)
    ]


def hash_model_directory(directory: Path, exclude: Collection[str] = ()) -> str:
    """Return a hash of the top-level weight and config files whose names are not in `exclude`.

    Unlike `compute_model_fingerprint`, it reads the files, and so is equal for a copy. The step
    names of `align` and `study` depend on it.
    """
    suffixes = (*_TRANSFORMERS_WEIGHT_SUFFIXES, *_CONFIG_SUFFIXES)
    files = (file for file in directory.iterdir() if file.suffix in suffixes)
    return hash_json({file.name: hash_file(file) for file in files if file.name not in exclude})


def _stat_model_files(path: Path) -> list[tuple[str, int, int]]:
    """Skip config files in subdirectories, which may hold the results of an evaluation."""
    files = []
    with suppress(OSError):  # such as a name that is too long for a path
        path = path.expanduser()
        weight_files = (file for file in path.rglob("*") if file.suffix in _WEIGHT_SUFFIXES)
        config_files = (file for file in path.glob("*") if file.suffix in _CONFIG_SUFFIXES)
        files = sorted(file for file in (path, *weight_files, *config_files) if file.is_file())
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def find_cached_commit(repository: str, revision: Any = None) -> str | None:
    """Return the commit that was last loaded, from the Hub's local cache. No request is sent."""
    from huggingface_hub import try_to_load_from_cache

    for filename, file_revision in (("config.json", revision), ("adapter_config.json", None)):
        with suppress(OSError, ValueError):  # not a valid repository name
            path = try_to_load_from_cache(
                repository, filename, revision=file_revision and str(file_revision)
            )
            if isinstance(path, str):
                return Path(path).parent.name
    return None
