"""Train, calibrate and save the adapter. Shape suffixes are those of `judges.conflict.model`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from random import Random

import torch
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm.auto import tqdm
from transformers import get_linear_schedule_with_warmup

from judge_training.examples import Example
from judges.conflict.model import ConflictModel, EncodedQuery, Logits, batch_by_length
from judges.conflict.queries import CORRECT_CLASS, Task

logger = logging.getLogger(__name__)

_LORA_RANK = 16
_LORA_SCALE = 2
# Layers 4 to 11. Back-propagation stops at the lowest adapted layer.
_ADAPTED_MODULES = r"encoder\.layer\.([4-9]|1[01])\..*(_proj|dense)|pooler\.dense"
_MAX_MICRO_BATCH_TOKENS = 256
_MICRO_BATCHES_PER_STEP = 2
_WARMUP_FRACTION = 0.06
_EVIDENCE_LOSS_WEIGHT = 0.3
_HEAD_PREFIXES = ("heads.", "evidence_head.")


def create_trainable_model(directory: Path) -> ConflictModel:
    """Load the NLI model in `directory`, and freeze all but a new adapter and the heads."""
    torch.manual_seed(0)
    model = ConflictModel(directory)
    config = LoraConfig(
        r=_LORA_RANK, lora_alpha=_LORA_SCALE * _LORA_RANK, target_modules=_ADAPTED_MODULES
    )
    inject_adapter_in_model(config, model)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = ".lora_" in name or name.startswith(_HEAD_PREFIXES)
    return model.eval()  # Dropout is slow on a CPU, and one pass does not overfit.


def train_adapter(
    model: ConflictModel, examples: Sequence[Example], learning_rate: float = 6e-4
) -> None:
    """Train on each of `examples` once. A step combines micro-batches of different lengths."""
    encoded = [model.encode_query(example.query) for example in examples]
    lengths = [len(query.token_ids_T) for query in encoded]
    logger.info("Training on %d examples, %d tokens.", len(examples), sum(lengths))
    rng = Random(0)
    # The fractions break ties at random, so that a micro-batch does not come from one source.
    order = sorted(range(len(examples)), key=lambda index: lengths[index] + rng.random())
    batches = [
        [order[position] for position in batch]
        for batch in batch_by_length(sorted(lengths), _MAX_MICRO_BATCH_TOKENS)
    ]
    rng.shuffle(batches)
    step_count = len(batches) // _MICRO_BATCHES_PER_STEP
    mean_step_size = len(examples) / step_count

    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=learning_rate, fused=True)
    scheduler = get_linear_schedule_with_warmup(
        optimizer, round(_WARMUP_FRACTION * step_count), step_count
    )
    mean_loss = 1.0
    for step in (progress := tqdm(range(step_count), desc="Training", mininterval=30)):
        step_loss = 0.0
        for indices in batches[step::step_count]:
            queries = [encoded[index] for index in indices]
            loss = _compute_loss(model(queries), queries, [examples[index] for index in indices])
            (loss / mean_step_size).backward()  # type: ignore[no-untyped-call]
            step_loss += loss.item() / mean_step_size
        torch.nn.utils.clip_grad_norm_(parameters, max_norm=1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        mean_loss += 0.03 * (step_loss - mean_loss)
        progress.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)


def calibrate(model: ConflictModel, examples: Sequence[Example]) -> None:
    """Set each head's temperature to the one that minimizes its loss on `examples`."""
    model.temperatures.fill_(1)
    predictions = {
        query: prediction
        for batch in model.predict_in_batches([example.query for example in examples])
        for query, prediction in batch.items()
    }
    for task_index, task in enumerate(Task):
        selected = [example for example in examples if example.query.task is task]
        logits_NC = torch.tensor([predictions[row.query].probabilities for row in selected]).log()
        targets_N = torch.tensor([int(example.target) for example in selected])
        model.temperatures[task_index] = fit_temperature(task, logits_NC, targets_N)
        is_right_N = _compute_log_probabilities(task, logits_NC).argmax(-1) == targets_N
        logger.info(
            "Validation, %s: %d of %d right. Temperature %.2f.",
            *(task, is_right_N.sum(), len(selected), model.temperatures[task_index]),
        )


def fit_temperature(task: Task, logits_NC: Tensor, targets_N: Tensor) -> float:
    """Return the temperature from 0.5 to 4 with the lowest negative log-likelihood."""

    def compute_loss(temperature: float) -> float:
        log_probabilities_NC = _compute_log_probabilities(task, logits_NC / temperature)
        return torch.nn.functional.nll_loss(log_probabilities_NC, targets_N).item()

    return min((step / 20 for step in range(10, 81)), key=compute_loss)


def save_adapter(model: ConflictModel, path: Path) -> None:
    """Write the trained tensors in float16, as `ConflictModel.merge_adapter` reads them."""
    tensors = {"temperatures": model.temperatures}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            scale = _LORA_SCALE if ".lora_B." in name else 1
            tensors[name.removesuffix(".default.weight")] = scale * parameter.detach()
    save_file({name: tensor.half() for name, tensor in tensors.items()}, path)


def _compute_log_probabilities(task: Task, logits_NC: Tensor) -> Tensor:
    """Return log-probabilities by `Example.target`. Correctness pools its two wrong classes."""
    log_probabilities_NC = logits_NC.log_softmax(-1)
    if task is Task.STANCE:
        return log_probabilities_NC
    wrong_N = log_probabilities_NC[:, CORRECT_CLASS + 1 :].logsumexp(-1)
    return torch.stack([wrong_N, log_probabilities_NC[:, CORRECT_CLASS]], dim=-1)


def _compute_loss(
    logits: Logits, queries: Sequence[EncodedQuery], examples: Sequence[Example]
) -> Tensor:
    """Sum the classification loss of each example and the evidence loss of its known sentences."""
    losses = []
    for row, (query, example) in enumerate(zip(queries, examples, strict=True)):
        task = example.query.task
        log_probabilities_NC = _compute_log_probabilities(task, logits.by_task_NC[task])
        losses.append(-log_probabilities_NC[row, int(example.target)])
        evidence_T = logits.evidence_NT[row, : len(query.token_ids_T)]
        for index, is_evidence in enumerate(example.evidence):
            sentence_logits = evidence_T[query.sentence_indices_T == index]
            if is_evidence is not None and len(sentence_logits):
                targets = torch.full_like(sentence_logits, is_evidence)
                loss = binary_cross_entropy_with_logits(sentence_logits, targets)
                losses.append(_EVIDENCE_LOSS_WEIGHT * loss / len(example.evidence) ** 0.5)
    return torch.stack(losses).sum()
