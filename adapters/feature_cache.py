"""Store a frozen vision encoder's outputs on disk, for later runs on the same images."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from faithful_core.files import write_atomically

FEATURE_DIRECTORY_VARIABLE = "FAITHFUL_FEATURE_DIR"

# Suffixes of configuration keys that trainers change, and that do not affect image features.
_TEXT_SETTINGS = ("text_config", "use_cache", "_token_id")


def get_feature_directory() -> Path | None:
    """Return the directory that the environment names for the cache, or None."""
    name = os.environ.get(FEATURE_DIRECTORY_VARIABLE)
    return Path(name).expanduser() if name else None


class ImageFeatureDiskCache:
    """Files named by a hash of the encoder's configuration, weights and input, so never stale."""

    def __init__(
        self, directory: Path, config: Mapping[str, Any], weights: Iterable[Tensor]
    ) -> None:
        settings = {name: config[name] for name in config if not name.endswith(_TEXT_SETTINGS)}
        label = f"{transformers.__version__} {json.dumps(settings, sort_keys=True, default=str)}"
        self._directory = directory / _hash_tensors(label, weights)

    def read(self, inputs: Mapping[str, Tensor]) -> Tensor | None:
        """Return the stored output for `inputs`, or None if its file is missing or corrupt."""
        try:
            return load(self._get_path(inputs).read_bytes())["features"]  # type: ignore[no-any-return]
        except (OSError, SafetensorError):
            return None

    def write(self, inputs: Mapping[str, Tensor], features: Tensor) -> None:
        """Store `features` atomically, since several ranks may write the same file."""
        write_atomically(self._get_path(inputs), save({"features": features.cpu()}))

    def _get_path(self, inputs: Mapping[str, Tensor]) -> Path:
        names = sorted(inputs)
        key = _hash_tensors(str(names), (inputs[name] for name in names))
        return self._directory / f"{key}.safetensors"


def _hash_tensors(label: str, tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(label.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
