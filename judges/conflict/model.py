"""The local judge's network: an NLI encoder, a LoRA adapter on its upper layers, and three heads.

Shape suffixes: N is the batch, T the tokens, D the hidden size, and C the classes of a head.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, load_model
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification
from transformers.initialization import no_init_weights

from faithful_core.errors import JudgeUnavailableError
from judges.conflict.queries import Prediction, Query, Task

_MAX_BATCH_TOKENS = 1024


class EncodedQuery(NamedTuple):
    """The token IDs of a query, and for each token the index of its sentence, or -1."""

    token_ids_T: Tensor
    sentence_indices_T: Tensor


class Logits(NamedTuple):
    """The outputs of the heads. `evidence_NT` is high on the tokens that decide the stance."""

    by_task_NC: dict[Task, Tensor]
    evidence_NT: Tensor


class ConflictModel(nn.Module):
    """The NLI model in `directory`, in float32, with heads that start as copies of its own."""

    temperatures: Tensor

    def __init__(self, directory: Path) -> None:
        super().__init__()
        # In a trainer under FSDP or ZeRO-3, `from_pretrained` would leave each rank with empty or
        # sharded weights, and the rewards would be noise.
        config = DebertaV2Config.from_pretrained(directory)
        with no_init_weights():
            nli_model = DebertaV2ForSequenceClassification(config)
            self.evidence_head = nn.Linear(config.hidden_size, 1)
        # The checkpoint is in float16, so this halves its largest tensor and changes no value.
        nli_model.float().deberta.embeddings.word_embeddings.half()
        missing_keys, _ = load_model(nli_model, directory / "model.safetensors", strict=False)
        if missing_keys:
            raise JudgeUnavailableError(f"{directory} has no weights for {sorted(missing_keys)}.")
        self.embeddings = nli_model.deberta.embeddings
        self.encoder = nli_model.deberta.encoder
        self.pooler = nli_model.pooler
        self.heads = nn.ModuleDict({task: copy.deepcopy(nli_model.classifier) for task in Task})
        for parameter in self.evidence_head.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("temperatures", torch.ones(len(Task)))
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.evidence_head.float()
        self.eval()

    def merge_adapter(self, path: Path) -> None:
        """Add the LoRA updates in `path` to the weights, and load its heads and temperatures."""
        adapter = {name: tensor.float() for name, tensor in load_file(path).items()}
        state = self.state_dict()
        for name, tensor in adapter.items():
            module_name, _, suffix = name.rpartition(".")
            if suffix == "lora_A":
                state[f"{module_name}.weight"].addmm_(adapter[f"{module_name}.lora_B"], tensor)
            elif suffix != "lora_B":
                state[name].copy_(tensor)

    def encode_query(self, query: Query) -> EncodedQuery:
        """Tokenize `query` as a pair of its joined sentences and its hypothesis."""
        encoding = self._tokenizer.encode(" ".join(query.sentences), query.hypothesis)
        sentence_ends = torch.tensor(list(accumulate(len(text) + 1 for text in query.sentences)))
        token_ends_T = torch.tensor([end for _, end in encoding.offsets])
        is_response_T = torch.tensor([index == 0 for index in encoding.sequence_ids])
        sentence_indices_T = torch.bucketize(token_ends_T, sentence_ends)
        return EncodedQuery(torch.tensor(encoding.ids), sentence_indices_T.where(is_response_T, -1))

    def forward(self, queries: Sequence[EncodedQuery]) -> Logits:
        """Run the encoder and all heads on one batch."""
        token_ids = [query.token_ids_T for query in queries]
        device = self.temperatures.device
        token_ids_NT = pad_sequence(token_ids, batch_first=True).to(device)
        mask_NT = pad_sequence([torch.ones_like(ids) for ids in token_ids], batch_first=True)
        mask_NT = mask_NT.to(device)
        words_NTD = self.embeddings.word_embeddings(token_ids_NT).float()
        hidden_NTD = self.embeddings(inputs_embeds=words_NTD, mask=mask_NT)
        hidden_NTD = self._run_encoder(hidden_NTD, mask_NT)
        pooled_ND = self.pooler(hidden_NTD)
        logits_by_task = {task: self.heads[task](pooled_ND) for task in Task}
        return Logits(logits_by_task, self.evidence_head(hidden_NTD).squeeze(-1))

    def predict_in_batches(self, queries: Sequence[Query]) -> Iterator[Mapping[Query, Prediction]]:
        """Yield the calibrated predictions for `queries`, in batches of similar length."""
        encoded = [self.encode_query(query) for query in queries]
        lengths = [len(query.token_ids_T) for query in encoded]
        for indices in batch_by_length(lengths, _MAX_BATCH_TOKENS):
            with torch.inference_mode():
                logits = self([encoded[index] for index in indices])
            yield {
                queries[index]: self._build_prediction(queries[index], encoded[index], logits, row)
                for row, index in enumerate(indices)
            }

    def _build_prediction(
        self, query: Query, encoded: EncodedQuery, logits: Logits, row: int
    ) -> Prediction:
        temperature = self.temperatures[list(Task).index(query.task)]
        probabilities_C = (logits.by_task_NC[query.task][row] / temperature).softmax(-1)
        evidence_T = logits.evidence_NT[row, : len(encoded.token_ids_T)].sigmoid().cpu()
        evidence = [
            evidence_T[encoded.sentence_indices_T == index].mean().nan_to_num().item()
            for index in range(len(query.sentences))
        ]
        return Prediction(probabilities_C.tolist(), evidence)

    def _run_encoder(self, hidden_NTD: Tensor, mask_NT: Tensor) -> Tensor:
        """Run the layers with only those relative position embeddings that the batch can index.

        transformers projects all 512 in every layer, which dominates the cost of short inputs.
        """
        span = min(hidden_NTD.shape[1], self.encoder.position_buckets)
        center = self.encoder.position_buckets
        position_embeddings = self.encoder.get_rel_embedding()[center - span : center + span]
        relative_positions = self.encoder.get_rel_pos(hidden_NTD)
        attention_mask = self.encoder.get_attention_mask(mask_NT)
        for layer in self.encoder.layer:
            layer.attention.self.pos_ebd_size = span
            hidden_NTD, _ = layer(
                hidden_NTD,
                attention_mask,
                relative_pos=relative_positions,
                rel_embeddings=position_embeddings,
            )
        return hidden_NTD


def batch_by_length(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Group indices by ascending length, with at most `max_tokens` in a padded batch."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or lengths[index] * (len(batches[-1]) + 1) > max_tokens:
            batches.append([])
        batches[-1].append(index)
    return batches
