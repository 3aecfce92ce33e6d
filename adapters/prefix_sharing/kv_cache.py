"""The key-value cache of the sequences that are being generated, and one decoding step.

Each sequence occupies one row of preallocated buffers, from column 0. Rows join and leave between
steps. The buffers stay at fixed addresses, so a GPU can replay a step as one CUDA graph.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import batched, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache

from adapters.inputs import Prompt, copy_to_device
from adapters.model import VisionLanguageModel
from adapters.prefix_sharing.attention import create_attention_masks
from adapters.prefix_sharing.packing import MAX_SEQUENCES_PER_TREE, PackedBatch

CPU_PREFILL_TOKENS = 2048
GPU_PREFILL_TOKENS = 16384
# Attention kernels copy a mask whose width is not a multiple of this.
COLUMN_ALIGNMENT = 16
# A graph covers more rows and columns than a step needs, so that later steps can reuse it.
MIN_GRAPH_ROWS = 64
GRAPH_COLUMN_ALIGNMENT = 128


@dataclass
class _Buffers:
    """What each layer remembers of each row, by layer index and name."""

    per_token: dict[tuple[int, str], Tensor] = field(default_factory=dict)
    """Keys and values, as [rows, heads, columns, head size]."""
    per_row: dict[tuple[int, str], Tensor] = field(default_factory=dict)
    """The convolution and recurrent states of linear attention."""


class _BufferCache(Cache):  # type: ignore[misc]
    """transformers' cache interface, for one forward call on `rows` of the buffers.

    `update_buffer` writes new keys or values to a buffer, and returns those to attend to.
    """

    def __init__(
        self,
        buffers: _Buffers,
        shape: torch.Size,
        rows: slice,
        update_buffer: Callable[[Tensor, Tensor], Tensor],
        *,
        is_prefill: bool,
    ) -> None:
        super().__init__(layers=[])
        self._buffers, self._shape, self._rows = buffers, shape, rows
        self._update_buffer, self._is_prefill = update_buffer, is_prefill

    def update(
        self, keys: Tensor, values: Tensor, layer_index: int, *_: Any, **__: Any
    ) -> tuple[Tensor, ...]:
        buffers, (row_count, column_count) = self._buffers.per_token, self._shape
        updated = []
        for key, states in (((layer_index, "keys"), keys), ((layer_index, "values"), values)):
            if key not in buffers:
                head_count, head_size = states.shape[1], states.shape[3]
                buffers[key] = states.new_zeros(row_count, head_count, column_count, head_size)
            updated.append(self._update_buffer(buffers[key][self._rows], states))
        return tuple(updated)

    def get_conv_state(self, layer_index: int, **_: Any) -> Tensor | None:
        return self._get_state(layer_index, "convolution")  # which a step updates in place

    def get_recurrent_state(self, layer_index: int, **_: Any) -> Tensor | None:
        return self._get_state(layer_index, "recurrent")

    def update_conv_state(
        self, inputs_NCS: Tensor, layer_index: int, *, conv_kernel_size: int, **_: Any
    ) -> Tensor:
        state_NCK = pad(inputs_NCS, (conv_kernel_size - inputs_NCS.shape[2], 0))
        self._set_state(layer_index, "convolution", state_NCK)
        return inputs_NCS

    def update_recurrent_state(self, state: Tensor, layer_index: int, **_: Any) -> None:
        self._set_state(layer_index, "recurrent", state)

    def get_recurrent_states_to_keep(self, layer_index: int) -> int:
        return 0

    def is_recording_past(self, layer_index: int) -> bool:
        return False

    def increase_count(self, *_: Any) -> None:
        """Do nothing: `IncrementalDecoder` tracks each row's length."""

    def _get_state(self, layer_index: int, name: str) -> Tensor | None:
        return None if self._is_prefill else self._buffers.per_row[layer_index, name][self._rows]

    def _set_state(self, layer_index: int, name: str, state: Tensor) -> None:
        buffers = self._buffers.per_row
        if (layer_index, name) not in buffers:
            buffers[layer_index, name] = state.new_zeros(self._shape[0], *state.shape[1:])
        buffers[layer_index, name][self._rows] = state


class IncrementalDecoder:
    """Runs a model on one new token per sequence. No method waits for the device.

    Attributes:
        lengths: The number of tokens in each row.
        logits_NV: Each row's prediction of its next token.
        uses_graphs: Whether steps are replayed as CUDA graphs.
    """

    def __init__(self, vlm: VisionLanguageModel, model: Any) -> None:
        self._vlm, self._model, self._device = vlm, model, vlm.device
        self.lengths: list[int] = []
        self.logits_NV = torch.empty(0, device=self._device)
        self.uses_graphs = _supports_cuda_graphs(vlm)
        self._buffers = _Buffers()
        self._ids_NL = torch.zeros(0, 0, dtype=torch.long, device=self._device)
        # Per row: the column of the next token, and its position id minus that column.
        self._state_N2 = torch.zeros(0, 2, dtype=torch.long, device=self._device)
        self._graphs: dict[tuple[int, int], tuple[Any, Tensor]] = {}
        self._graph_memory_pool: Any = None

    @property
    def ids_NL(self) -> Tensor:
        """Each row's token ids, padded with its first token."""
        return self._ids_NL[: len(self.lengths)]

    def has_capacity(self, row_count: int, column_count: int) -> bool:
        """Return whether the buffers hold `row_count` sequences of `column_count` tokens."""
        return row_count <= self._ids_NL.shape[0] and column_count <= self._ids_NL.shape[1]

    def resize(self, row_count: int, column_count: int) -> None:
        """Reallocate the buffers, one at a time. The current sequences must fit the new size."""
        self._graphs, self._graph_memory_pool = {}, None
        column_count = _round_up(column_count, COLUMN_ALIGNMENT)
        used_rows, used_columns = len(self.lengths), max(self.lengths, default=0)
        for key, old in self._buffers.per_token.items():
            new = old.new_zeros(row_count, old.shape[1], column_count, old.shape[3])
            new[:used_rows, :, :used_columns] = old[:used_rows, :, :used_columns]
            self._buffers.per_token[key] = new
        for key, old in self._buffers.per_row.items():
            self._buffers.per_row[key] = old.new_zeros(row_count, *old.shape[1:])
            self._buffers.per_row[key][:used_rows] = old[:used_rows]
        old_ids_NL, old_state_N2 = self._ids_NL[:used_rows], self._state_N2[:used_rows]
        self._ids_NL = old_ids_NL.new_zeros(row_count, column_count)
        self._state_N2 = old_state_N2.new_zeros(row_count, 2)
        if used_rows:
            self._ids_NL[:used_rows] = old_ids_NL[:, :1]
            self._ids_NL[:used_rows, :used_columns] = old_ids_NL[:, :used_columns]
            self._state_N2[:used_rows] = old_state_N2

    def add_sequences(
        self, prompts: Sequence[Prompt], continuations: Sequence[Sequence[int]]
    ) -> None:
        """Prefill one new row for each prompt and its continuation.

        Neighbouring prompts about one image share their prefix. Pass the longest prompts first.
        """
        logits = [self.logits_NV] if self.lengths else []
        for chunk in self._split_prefill(prompts):
            logits.append(self._prefill(prompts[chunk], continuations[chunk]))
        self.logits_NV = torch.cat(logits)

    def select_rows(self, is_kept: Sequence[bool]) -> list[int]:
        """Drop the rows that are not kept, and return the former index of each remaining row.

        The last rows move into the gaps, so only they are copied.
        """
        kept_count = sum(is_kept)
        order = list(range(kept_count))
        if kept_count == len(is_kept):
            return order
        gaps = [row for row in order if not is_kept[row]]
        moved = [row for row in range(kept_count, len(is_kept)) if is_kept[row]]
        if gaps:
            for gap, row in zip(gaps, moved, strict=True):
                order[gap] = row
            rows_2M = copy_to_device([gaps, moved], self._device)
            width = max(self.lengths[row] for row in moved)
            cached = [buffer[:, :, :width] for buffer in self._buffers.per_token.values()]
            cached += self._buffers.per_row.values()
            for values in (*cached, self._ids_NL, self._state_N2, self.logits_NV):
                gaps_M, moved_M = rows_2M.to(values.device)
                values[gaps_M] = values[moved_M]
        # A graph also computes unused rows, at column 0, which must not hold an image token.
        self._state_N2[kept_count:] = 0
        self._ids_NL[kept_count:, 0] = self._vlm.pad_id
        self.lengths = [self.lengths[row] for row in order]
        self.logits_NV = self.logits_NV[:kept_count]
        return order

    def append_tokens(self, tokens_N: Tensor) -> None:
        """Append one token to each row, and update `logits_NV`."""
        row_count, column_count = len(self.lengths), max(self.lengths) + 1
        columns_N1 = self._state_N2[:row_count, :1]
        self._ids_NL.scatter_(1, columns_N1, tokens_N.to(self._device)[:, None])
        if self.uses_graphs and (captured := self._find_or_capture_graph(row_count, column_count)):
            graph, logits_NV = captured
            graph.replay()
            self.logits_NV = logits_NV[:row_count]
        else:
            self.logits_NV = self._run_step(row_count, _round_up(column_count, COLUMN_ALIGNMENT))
        columns_N1 += 1
        self.lengths = [length + 1 for length in self.lengths]

    def _split_prefill(self, prompts: Sequence[Prompt]) -> Iterator[slice]:
        """Yield the prompts of each forward call. Sharded ranks must all make exactly one call."""
        if self._vlm.is_sharded:
            yield slice(None)
            return
        max_tokens = CPU_PREFILL_TOKENS if self._device.type == "cpu" else GPU_PREFILL_TOKENS
        start = end = token_count = 0
        for _, same_image in groupby(prompts, lambda prompt: prompt.image_key or prompt):
            for group in batched(same_image, MAX_SEQUENCES_PER_TREE):
                end += len(group)
                token_count += len(prompts[start].ids)
                if token_count >= max_tokens or end == len(prompts):
                    yield slice(start, end)
                    start, token_count = end, 0

    def _prefill(self, prompts: Sequence[Prompt], continuations: Sequence[Sequence[int]]) -> Tensor:
        """Fill the next free rows, and return their logits."""
        batch = PackedBatch(self._vlm, prompts, continuations)
        lengths = [len(indices) for indices in batch.token_indices]
        rows = slice(len(self.lengths), len(self.lengths) + len(prompts))
        ids_NL = np.zeros((len(prompts), self._ids_NL.shape[1]), np.int64)
        sources_NL = np.zeros((len(prompts), max(lengths)), np.int64)
        for row, (prompt, length) in enumerate(zip(prompts, lengths, strict=True)):
            ids_NL[row] = prompt.ids[0]
            ids_NL[row, :length] = [*prompt.ids, *continuations[row]]
            sources_NL[row, :length] = batch.token_indices[row]
        self._ids_NL[rows] = copy_to_device(ids_NL, self._device)
        state_2N = copy_to_device([lengths, batch.position_offsets], self._device)
        self._state_N2[rows] = state_2N.T
        source_indices = copy_to_device(sources_NL.ravel(), self._device)

        def store_prompt_states(buffer: Tensor, states_1HTD: Tensor) -> Tensor:
            states_THD = states_1HTD[0].transpose(0, 1)
            copies_SHD = states_THD.index_select(0, source_indices.to(buffer.device))
            copies_NLHD = copies_SHD.view(*sources_NL.shape, *states_THD.shape[1:])
            buffer[:, :, : max(lengths)] = copies_NLHD.transpose(1, 2)
            return states_1HTD

        last_tokens = [int(indices[-1]) for indices in batch.token_indices]
        kv_cache = _BufferCache(
            self._buffers, self._ids_NL.shape, rows, store_prompt_states, is_prefill=True
        )
        logits_NV = batch.compute_logits(self._model, last_tokens, kv_cache)
        self.lengths += lengths
        return logits_NV

    def _run_step(self, row_count: int, column_count: int) -> Tensor:
        """Run the model on the last token of the first rows. Every input is a device tensor."""
        vlm = self._vlm
        columns_N1, offsets_N1 = torch.chunk(self._state_N2[:row_count], 2, 1)
        distances_N1L = (columns_N1 - torch.arange(column_count, device=self._device))[:, None]
        masks = create_attention_masks(
            vlm.text_config, vlm.base_model.dtype, distances_N1L >= 0, lambda: distances_N1L
        )

        def append_states(buffer: Tensor, states_NH1D: Tensor) -> Tensor:
            used = buffer[:, :, :column_count]
            index = columns_N1.to(buffer.device)[..., None, None].expand_as(states_NH1D)
            return used.scatter_(2, index, states_NH1D.to(buffer.dtype))

        output = self._model(
            input_ids=self._ids_NL[:row_count].gather(1, columns_N1),
            position_ids=columns_N1 + offsets_N1,
            attention_mask=masks,
            cache=_BufferCache(
                self._buffers, self._ids_NL.shape, slice(row_count), append_states, is_prefill=False
            ),
            use_cache=True,
            **vlm.vision_encoder.create_forward_arguments([]),
        )
        logits_NV: Tensor = output.logits[:, -1]
        return logits_NV

    def _find_or_capture_graph(
        self, row_count: int, column_count: int
    ) -> tuple[Any, Tensor] | None:
        """Return a graph that closely covers the given size, or None if the model has none."""
        max_rows, max_columns = self._ids_NL.shape
        rows = min(max_rows, max(MIN_GRAPH_ROWS, 1 << (row_count - 1).bit_length()))
        columns = min(max_columns, _round_up(column_count, GRAPH_COLUMN_ALIGNMENT))
        covering = [size for size in self._graphs if size[0] >= rows and size[1] >= column_count]
        size = min(covering, key=lambda size: size[0] * size[1], default=None)
        if size is None or size[0] * size[1] > 2 * rows * columns:
            size = rows, min(max_columns, columns + GRAPH_COLUMN_ALIGNMENT)
            try:
                self._graphs[size] = self._capture_graph(*size)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:  # a capture runs nothing, so the step can still be taken
                warnings.warn(f"Generating without CUDA graphs: {error}", stacklevel=1)
                self.uses_graphs = False
        return self._graphs.get(size)

    def _capture_graph(self, row_count: int, column_count: int) -> tuple[Any, Tensor]:
        """Record `_run_step`, and return the graph with the tensor that receives its logits."""
        # `torch.cuda.graph` would synchronize and empty the allocator's cache on every capture.
        graph = torch.cuda.CUDAGraph()
        self._graph_memory_pool = self._graph_memory_pool or torch.cuda.graph_pool_handle()
        with torch.cuda.stream(_get_capture_stream(self._device)):
            graph.capture_begin(self._graph_memory_pool, capture_error_mode="thread_local")
            try:
                return graph, self._run_step(row_count, column_count)
            finally:
                graph.capture_end()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return a stream whose cuBLAS workspaces exist, so that no graph's memory pool holds them."""
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    with torch.cuda.stream(stream):
        matrix = torch.ones(16, 16, device=device, dtype=torch.float16)
        torch.nn.functional.linear(matrix @ matrix, matrix, matrix[0])
    stream.synchronize()
    return stream


def _supports_cuda_graphs(vlm: VisionLanguageModel) -> bool:
    """A graph holds the kernels of one GPU, and no operation that reads a value on the host."""
    rope_type = (getattr(vlm.text_config, "rope_parameters", None) or {}).get("rope_type")
    device = vlm.device
    return (
        vlm.cuda_graphs
        and device.type == "cuda"
        and not vlm.is_sharded
        and not getattr(vlm.base_model, "is_quantized", False)
        and rope_type not in ("dynamic", "longrope")
        and all(parameter.device == device for parameter in vlm.base_model.parameters())
    )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
