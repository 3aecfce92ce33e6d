"""Time our trainers beside trl's on question pairs, and compare their peak memory.

    python -m benchmarks.speed.training                                    # SmolVLM-256M, CPU
    python -m benchmarks.speed.training --model qwen2-vl-2b --device cuda  # random weights

Both sides get the same rows, token ids, LoRA layers and precision, and see each image in one step
only. trl is tuned: activation checkpointing is off and, on a GPU, it loads data in workers and
avoids cuDNN's attention. REINFORCE++ is compared with GRPOTrainer, with two responses per prompt,
the same KL coefficient and a reward function that takes no time. Memory is resident memory on the
CPU and allocated memory on a GPU.
"""

import argparse
import gc
import math
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from benchmarks.figures import print_measurement, require_agreement
from benchmarks.speed.model_workloads import (
    RANDOM_MODELS,
    SMOLVLM,
    Timing,
    create_question_pairs,
    get_processor_options,
    load_peer_model,
    prepare_model,
    read_clock,
)
from faithful_core.files import write_jsonl
from lmms_eval_tasks.data.readers import read_rows
from tests.support.training_runs import TOY_RL_FLAGS, TRAINER_CLASSES, reward_even_first_token
from tests.support.trl_trainers import create_trl_trainer
from trainers.data.loading import load_training_data

ANSWERS = ("There is no dog in the image.", "The ball on the table is red.")
RUN_COUNT = 3


@dataclass(frozen=True)
class TrainingJob:
    """One training, of `warm_up_steps` followed by three timed runs of `steps_per_run`."""

    trainer: str
    model_path: str
    device: str
    batch_size: int
    warm_up_steps: int
    steps_per_run: int
    max_completion_length: int

    @property
    def step_count(self) -> int:
        """The number of optimizer steps."""
        return self.warm_up_steps + RUN_COUNT * self.steps_per_run


@dataclass(frozen=True)
class TrainingCost:
    """What one side took."""

    per_step: Timing
    peak_gigabytes: float
    last_loss: float


@dataclass(frozen=True)
class TrainingResult:
    """Both sides' cost for the same job."""

    batch_size: int
    ours: TrainingCost
    trl: TrainingCost
    speedup: float
    memory_ratio: float


class StepClock(transformers.TrainerCallback):
    """Records the time at the start of training and after each step."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(read_clock())

    on_train_begin = on_step_end


def create_trainer(job: TrainingJob, directory: Path, *, uses_trl: bool) -> Any:
    """Create our trainer or trl's, for the rows in `directory`."""
    is_rl, trainer_class = job.trainer == "reinforce_pp", TRAINER_CLASSES[job.trainer]
    flags: dict[str, Any] = {
        "output_dir": str(directory / "output"),
        "use_cpu": job.device == "cpu",
        "bf16": job.device != "cpu",
        "learning_rate": 1e-5,
        "max_steps": job.step_count,
        "per_device_train_batch_size": job.batch_size,
        "train_sampling_strategy": "sequential",
        "activation_checkpointing": False,
    }
    if is_rl:
        flags |= {"num_generations": 2, "beta": 0.01}
        flags["max_completion_length"] = job.max_completion_length
    config = trainer_class.config_class(
        model_name_or_path=job.model_path,
        dataset_name=str(directory),
        processor_options=get_processor_options(job.model_path),
        save_strategy="no",
        disable_tqdm=True,
        **flags,
        **({"reward_funcs": [TOY_RL_FLAGS["reward_funcs"]]} if is_rl else {}),
    )
    if not uses_trl:
        return trainer_class(config, load_training_data(config, trainer_class.dataset_format))
    vlm, lora_config = load_peer_model(job.model_path, job.device), trl.get_peft_config(config)
    lora_config.target_modules = vlm.get_lora_target_pattern()
    transformers.set_seed(config.seed)
    vlm.model = peft.get_peft_model(vlm.base_model, lora_config)
    flags["dataloader_num_workers"] = config.dataloader_num_workers
    if is_rl:
        flags["generation_kwargs"] = {"suppress_tokens": vlm.placeholder_ids}
    rows = read_rows(directory / "train.jsonl")
    return create_trl_trainer(job.trainer, vlm, rows, reward_even_first_token, **flags)


def measure_training(job: TrainingJob, directory: Path, uses_trl: bool) -> TrainingCost:
    """Run one side of `job`."""
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    torch.backends.cuda.enable_cudnn_sdp(False)
    gc.collect()
    if job.device != "cpu":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.memory_allocated()
    trainer, clock = create_trainer(job, directory, uses_trl=uses_trl), StepClock()
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(clock)
    trainer.train()
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if job.device != "cpu":
        peak_bytes = torch.cuda.max_memory_allocated() - baseline_bytes
    runs = pairwise(clock.times[job.warm_up_steps :: job.steps_per_run])
    timing = Timing.from_runs([(end - start) / job.steps_per_run for start, end in runs])
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    return TrainingCost(timing, peak_bytes / 1e9, losses[-1])


def write_pairs(directory: Path, pair_count: int) -> None:
    """Write `train.jsonl` with a conflict row and a clean row for each image."""
    rows = []
    for index, question in enumerate(create_question_pairs(pair_count, seed=0)):
        image_name, is_clean = f"{index // 2}.jpg", index % 2
        (directory / image_name).write_bytes(question.jpeg)
        labels = {"answer": ANSWERS[is_clean], "conflict_type": None if is_clean else "object"}
        rows.append({"image": image_name, "question": question.text, **labels})
    write_jsonl(directory / "train.jsonl", rows)


def benchmark_training(job: TrainingJob) -> TrainingResult:
    """Run both sides of `job`, and exit if their losses differ."""

    def measure_in_isolation(directory: Path, uses_trl: bool) -> TrainingCost:
        if job.device != "cpu":
            return measure_training(job, directory, uses_trl)
        # Peak resident memory cannot be reset, so each side gets a process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(measure_training, job, directory, uses_trl).result()

    with tempfile.TemporaryDirectory() as directory:
        write_pairs(Path(directory), job.step_count * job.batch_size // 2)
        ours, peer = (measure_in_isolation(Path(directory), side) for side in (False, True))
    if job.trainer != "reinforce_pp":  # which has other samples and another objective
        is_close = math.isclose(peer.last_loss, ours.last_loss, rel_tol=0.02)
        require_agreement(
            f"trl's loss {peer.last_loss} (ours: {ours.last_loss})", [is_close], [True]
        )
    speedup = peer.per_step.median / ours.per_step.median
    memory_ratio = ours.peak_gigabytes / peer.peak_gigabytes
    return TrainingResult(job.batch_size, ours, peer, speedup, memory_ratio)


def main() -> None:
    """Run the comparison for each trainer, and print its figures."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    model_help = f"A Hub id, a directory, or one of: {', '.join(RANDOM_MODELS)}."
    parser.add_argument("--model", default=SMOLVLM, help=model_help)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    names = ["sft", "dpo", "reinforce_pp"]
    parser.add_argument("--trainers", nargs="+", choices=names, default=names)
    parser.add_argument("--batch-size", type=int, help="Default: 16 on a GPU; 4 or 2 on the CPU.")
    parser.add_argument("--max-completion-length", type=int, default=24)
    args = parser.parse_args()
    is_gpu = args.device == "cuda"
    with tempfile.TemporaryDirectory() as directory:
        model_path = prepare_model(args.model, args.device, Path(directory))
        for name in args.trainers:
            batch_size = args.batch_size or (16 if is_gpu else 2 if name == "dpo" else 4)
            steps = (3, 3) if is_gpu else (0, 1)
            result = benchmark_training(
                TrainingJob(
                    name, model_path, args.device, batch_size, *steps, args.max_completion_length
                )
            )
            for side, cost in (("ours", result.ours), ("trl", result.trl)):
                figures = f"{cost.per_step} per step, {cost.peak_gigabytes:.2f} GB"
                print_measurement(f"{name}, {side}", figures)
            print_measurement(f"{name}, speedup", f"{result.speedup:.2f}x")


if __name__ == "__main__":
    main()
