"""The two key-value caches of visual contrastive decoding."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from adapters.inputs import Prompt, get_distorted_prompts
from adapters.model import VisionLanguageModel
from adapters.prefix_sharing.kv_cache import IncrementalDecoder


class ContrastiveDecoder(IncrementalDecoder):
    """Also decodes each row's tokens after its distorted prompt, in the same row of `distorted`."""

    def __init__(self, vlm: VisionLanguageModel, model: Any) -> None:
        super().__init__(vlm, model)
        self.distorted = IncrementalDecoder(vlm, model)

    def resize(self, row_count: int, column_count: int) -> None:
        super().resize(row_count, column_count)
        self.distorted.resize(row_count, column_count)

    def add_sequences(
        self, prompts: Sequence[Prompt], continuations: Sequence[Sequence[int]]
    ) -> None:
        super().add_sequences(prompts, continuations)
        self.distorted.add_sequences(get_distorted_prompts(prompts), continuations)

    def select_rows(self, is_kept: Sequence[bool]) -> list[int]:
        self.distorted.select_rows(is_kept)
        return super().select_rows(is_kept)

    def append_tokens(self, tokens_N: Tensor) -> None:
        super().append_tokens(tokens_N)
        self.distorted.append_tokens(tokens_N)
