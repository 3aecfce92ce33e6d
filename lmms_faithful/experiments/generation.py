"""The generation worker: each rank loads the model and responds to its shard of the rows.

Each command-line argument is a `GenerationJob` as JSON. Responses are saved as an unjudged run,
equal to the one that `lmms-eval --model hf_vlm --predict_only` saves.
"""

import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate import Accelerator
from tqdm import tqdm

from adapters.batching import generate_responses
from adapters.loading import load
from adapters.prompts import Conversation
from adapters.requests import get_effective_settings, parse_simple_request
from faithful_core.distributed import gather_and_run_on_main_process
from faithful_core.exit_handling import exit_on_error
from faithful_core.files import JsonlLog, write_atomically
from faithful_core.images import open_image
from faithful_core.redaction import redact_secrets
from faithful_core.sharding import select_shard
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.evaluation import Evaluation
from lmms_eval_tasks.registry import TaskSpec, find_task
from lmms_eval_tasks.responses import FinishReason, Response
from lmms_eval_tasks.runs import GenerationRecord
from lmms_faithful.experiments.workers import (
    GENERATION_RESULT_FILE,
    GenerationJob,
    GenerationResult,
)

_SHARDING_VARIABLES = ("ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED")
_CHECKPOINT_PREFIX = "checkpoint-rank"


class _CheckpointEntry(NamedTuple):
    row_index: int
    text: str
    finish_reason: str
    premise_probability: float | None = None


def run_generation_job(job: GenerationJob, accelerator: Accelerator) -> None:
    """Generate the job's missing responses, and save the run. Every rank must call this.

    Each response is appended to a per-rank checkpoint, so an interrupted job resumes.
    """
    request, directory = job.request, job.output_directory
    task, split = find_task(request.task), request.load_split()
    rows = split.rows[: request.limit]
    settings = {**task.generation, **request.generation}
    evaluation = Evaluation(task, split, range(len(rows)), judged=False)

    finished = gather_and_run_on_main_process([], lambda _: set(_read_checkpoints(directory)))
    pending = [index for index in range(len(rows)) if index not in finished]
    images = [rows[index]["image"] for index in pending]
    offsets = select_shard(images, accelerator.process_index, accelerator.num_processes)
    shard = [pending[offset] for offset in offsets]

    torch.manual_seed(request.seed)
    vlm = load(processor_options=job.processor_options, **job.load_options)
    vlm.model.requires_grad_(False)
    loaders = [partial(_load_conversation, task, rows[index]) for index in shard]
    checkpoint = JsonlLog(directory / f"{_CHECKPOINT_PREFIX}{accelerator.process_index}.jsonl")
    for offset, response in tqdm(
        generate_responses(vlm, loaders, settings, options=job.inference),
        total=len(shard),
        desc="Responding",
        disable=not accelerator.is_main_process,
    ):
        entry = _CheckpointEntry(
            shard[offset], response.text, response.finish_reason, response.premise_probability
        )
        checkpoint.append([entry])

    generation = GenerationRecord(
        backend="hf_vlm",
        model_args=redact_secrets(job.load_options | job.processor_options)
        | job.inference.get_settings(),
        prompt_hash=task.prompt_hash,
        settings=settings,
        effective_settings=get_effective_settings(vlm, settings, job.inference),
        seed=request.seed,
    )
    gather_and_run_on_main_process([], lambda _: _save_run(evaluation, generation, directory))


def _load_conversation(task: TaskSpec, row: Row) -> Conversation:
    return parse_simple_request(task.render_prompt(row), [open_image(row["image"])])


def _find_checkpoints(directory: Path) -> list[JsonlLog]:
    return [JsonlLog(path) for path in sorted(directory.glob(f"{_CHECKPOINT_PREFIX}*.jsonl"))]


def _read_checkpoints(directory: Path) -> dict[int, _CheckpointEntry]:
    """Return the responses of all ranks, by ascending row index."""
    lines = (line for checkpoint in _find_checkpoints(directory) for line in checkpoint.read())
    entries = sorted((_CheckpointEntry(*line) for line in lines), key=lambda entry: entry.row_index)
    return {entry.row_index: entry for entry in entries}


def _save_run(evaluation: Evaluation, generation: GenerationRecord, directory: Path) -> None:
    entries, model_args = _read_checkpoints(directory), generation.model_args
    responses = {
        index: Response(entry.text, FinishReason(entry.finish_reason))
        for index, entry in entries.items()
    }
    with ExitStack() as locks:
        run = evaluation.save_responses(
            responses,
            model=" + ".join(
                model_args[key] for key in ("pretrained", "peft") if key in model_args
            ),
            generation=generation,
            parent_directory=directory,
            locks=locks,
        )
    probabilities = (entry.premise_probability for entry in entries.values())
    result = GenerationResult(
        run=run.directory.relative_to(directory),
        cut_off=[index for index, entry in entries.items() if entry.finish_reason == "length"],
        premise_probabilities=[value for value in probabilities if value is not None],
    )
    write_atomically(directory / GENERATION_RESULT_FILE, result.model_dump_json())
    for checkpoint in _find_checkpoints(directory):
        checkpoint.delete()


def main() -> None:
    """Run the jobs in `sys.argv`."""
    for name in _SHARDING_VARIABLES:  # generation needs a complete model on each rank
        os.environ.pop(name, None)
    with exit_on_error():
        # Without `cpu=True`, CPU ranks would not form a process group.
        accelerator = Accelerator(cpu=not torch.accelerator.is_available())
        for argument in sys.argv[1:]:
            run_generation_job(GenerationJob.model_validate_json(argument), accelerator)


if __name__ == "__main__":
    main()
