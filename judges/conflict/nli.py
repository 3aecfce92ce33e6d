"""The local judge's weights and cached predictions. torch loads only on a cache miss."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from faithful_core.errors import JudgeUnavailableError
from faithful_core.hashing import hash_file, hash_json
from judges.base import Usage
from judges.cache import VerdictCache
from judges.conflict.queries import Prediction, Query
from judges.settings import JudgeSettings

if TYPE_CHECKING:
    from judges.conflict.model import ConflictModel

ADAPTER_PATH = Path(__file__).with_name("weights") / "adapter.safetensors"

_WEIGHTS_FILE = "model.safetensors"
_CHECKPOINT_FILES = ("config.json", "tokenizer_config.json", "tokenizer.json", _WEIGHTS_FILE)


@dataclass(frozen=True)
class NliCheckpoint:
    """A DeBERTa model on the Hub, pinned to a commit. Its first label is entailment."""

    name: str
    revision: str

    def download(self) -> Path:
        """Download the checkpoint unless it is cached, and return its directory.

        Raises:
            JudgeUnavailableError: The download failed, or the weights file is corrupt.
        """
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import HTTPError  # type: ignore[attr-defined]
        from safetensors import SafetensorError, safe_open

        name, revision = self.name, self.revision
        try:
            paths = [hf_hub_download(name, file, revision=revision) for file in _CHECKPOINT_FILES]
        except (OSError, HTTPError) as error:
            command = f"hf download {name} {' '.join(_CHECKPOINT_FILES)} --revision {revision}"
            raise JudgeUnavailableError(
                f"Cannot download the local judge's model, {name}: {error}\nOn a machine with "
                f"network access, run `{command}` and copy its HF_HOME here, or set "
                "FAITHFUL_JUDGE to an LLM."
            ) from error
        directory = Path(paths[0]).parent
        try:
            safe_open(directory / _WEIGHTS_FILE, "numpy")
        except SafetensorError as error:
            raise JudgeUnavailableError(
                f"The local judge's model is corrupt: {error}. Delete {directory.parents[1]} and "
                "run the command again to download it."
            ) from error
        return directory


DEFAULT_CHECKPOINT = NliCheckpoint(
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli", "6f5cf0a2b59cabb106aca4c287eed12e357e90eb"
)


class NliClassifier:
    """The NLI `checkpoint` with the adapter at `adapter_path`, behind the verdict cache."""

    def __init__(
        self, checkpoint: NliCheckpoint, adapter_path: Path, settings: JudgeSettings
    ) -> None:
        self.usage = Usage(cost=0)
        self._checkpoint = checkpoint
        self._adapter_path = adapter_path
        self._cache = VerdictCache(settings.cache_dir)
        self._show_progress = settings.progress

    @cached_property
    def identity(self) -> dict[str, str]:
        """The checkpoint's name and commit, and the hash of the adapter."""
        return {
            "model": self._checkpoint.name,
            "revision": self._checkpoint.revision,
            "adapter": hash_file(self._adapter_path)[:16],
        }

    def check_available(self) -> None:
        """Raise unless the cache is usable and the model is on disk. The model is not loaded."""
        self._cache.check_usable()
        self._checkpoint.download()

    def predict(self, queries: Iterable[Query]) -> dict[Query, Prediction]:
        """Return the prediction for each query. Each batch is cached as soon as it is done."""
        keys = {query: hash_json("conflict", self.identity, query) for query in queries}
        cached = self._cache.get_many(keys.values())
        predictions = {
            query: Prediction(*cached[key]) for query, key in keys.items() if key in cached
        }
        self.usage.cached += len(predictions)

        missing = sorted(keys.keys() - predictions.keys())
        if not missing:
            return predictions
        model = _load_model(self._directory, self._adapter_path, self.identity["adapter"])
        is_hidden = not self._show_progress
        with tqdm(total=len(missing), desc="Judging", unit="query", disable=is_hidden) as progress:
            for batch in model.predict_in_batches(missing):
                self._cache.put_many({keys[query]: value for query, value in batch.items()})
                predictions.update(batch)
                self.usage.calls += len(batch)
                progress.update(len(batch))
        return predictions

    @cached_property
    def _directory(self) -> Path:
        return self._checkpoint.download()


@lru_cache(maxsize=1)
def _load_model(directory: Path, adapter_path: Path, adapter_hash: str) -> "ConflictModel":
    """Load the model once per process. `adapter_hash` is only part of the cache key."""
    import torch

    from judges.conflict.model import ConflictModel

    model = ConflictModel(directory)
    model.merge_adapter(adapter_path)
    return model.to("cuda" if torch.cuda.is_available() else "cpu")
