"""Run the GPU tests and then the model benchmarks, offline, and write one JSON file.

    python -m benchmarks.speed.gpu_check --output results/gpu-check.json
    python -m benchmarks.speed.gpu_check --rehearse     # tiny shapes on the CPU

The models have their published shapes and random weights. The file is rewritten after every
measurement, so an interrupted run keeps what it has measured.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

os.environ["HF_HUB_OFFLINE"] = "1"  # before huggingface_hub is imported

import torch

from benchmarks.figures import print_measurement
from benchmarks.speed.generation import benchmark_generation, benchmark_prefill, time_call
from benchmarks.speed.model_workloads import Timing, get_dtype, prepare_model
from benchmarks.speed.training import TrainingJob, benchmark_training
from faithful_core.files import write_atomically

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Scale:
    """The sizes of the benchmarks."""

    device: str
    models: tuple[str, ...]
    matrix_size: int
    pair_count: int
    loop_batch_sizes: tuple[int, ...]
    training_batch_sizes: dict[str, int]
    warm_up_steps: int
    steps_per_run: int
    max_completion_length: int


FULL_SCALE = Scale(
    device="cuda",
    models=("qwen2-vl-2b", "qwen3-vl-4b"),
    matrix_size=8192,
    pair_count=256,
    loop_batch_sizes=(128, 256),
    training_batch_sizes={"sft": 16, "dpo": 8, "reinforce_pp": 16},
    warm_up_steps=2,
    steps_per_run=2,
    max_completion_length=32,
)
REHEARSAL_SCALE = Scale(
    device="cpu",
    models=("tiny-qwen2-vl", "tiny-qwen3-vl"),
    matrix_size=64,
    pair_count=2,
    loop_batch_sizes=(2, 4),
    training_batch_sizes={"sft": 2, "dpo": 2, "reinforce_pp": 4},
    warm_up_steps=0,
    steps_per_run=1,
    max_completion_length=3,
)


def run_gpu_tests(directory: Path) -> dict[str, Any]:
    """Run the tests that are marked `gpu`, and return the count of each outcome."""
    # Only these files are collected, so the other tests' dependencies need not be installed.
    paths = [
        str(path)
        for path in (ROOT / "tests").rglob("test_*.py")
        if b"mark.gpu" in path.read_bytes()
    ]
    report_path, worker_count = directory / "tests.xml", min(10, os.cpu_count() or 1)
    options = ["-m", "gpu", "-q", "--tb=short", "--dist=worksteal", f"-n{worker_count}"]
    completed = subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"--junitxml={report_path}", *paths],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CI": ""},
    )
    outcomes = Counter(
        next((tag for tag in ("failure", "error", "skipped") if case.findall(tag)), "passed")
        for case in ElementTree.parse(report_path).iter("testcase")
    )
    return {"exit_status": completed.returncode, **outcomes}


def measure_matmul_tflops(scale: Scale) -> float:
    """Return the device's throughput on products of large random matrices."""
    size, product_count = scale.matrix_size, 20
    left, right = torch.randn(2, size, size, device=scale.device, dtype=get_dtype(scale.device))

    def multiply() -> None:
        for _ in range(product_count):
            torch.mm(left, right)

    multiply()
    seconds = Timing.from_runs([time_call(multiply)[0] for _ in range(3)]).median
    return 2 * size**3 * product_count / seconds / 1e12


def list_benchmarks(model_path: str, scale: Scale) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield the name and the function of each benchmark of one model."""
    yield "prefill", partial(benchmark_prefill, model_path, scale.device, scale.pair_count // 2)
    yield (
        "generation",
        partial(
            benchmark_generation,
            model_path,
            scale.device,
            pair_count=scale.pair_count,
            batch_sizes=scale.loop_batch_sizes,
            distribution="short",
        ),
    )
    for trainer, batch_size in scale.training_batch_sizes.items():
        steps = (scale.warm_up_steps, scale.steps_per_run)
        job = TrainingJob(
            trainer, model_path, scale.device, batch_size, *steps, scale.max_completion_length
        )
        yield trainer, partial(benchmark_training, job)


def main() -> None:
    """Run everything, and exit with an error if a test failed."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path("results/gpu-check.json"))
    parser.add_argument("--rehearse", action="store_true", help="Use tiny shapes on the CPU.")
    args = parser.parse_args()
    if not args.rehearse and not torch.cuda.is_available():
        sys.exit("Error: torch finds no CUDA device. Use --rehearse for tiny shapes on the CPU.")
    scale = REHEARSAL_SCALE if args.rehearse else FULL_SCALE
    packages = ("torch", "transformers", "trl", "peft", "accelerate")
    results: dict[str, Any] = {
        "device": "cpu" if args.rehearse else torch.cuda.get_device_name(),
        "versions": {name: metadata.version(name) for name in packages},
        "seconds": {},
    }

    def record_result(name: str, measure: Callable[[], Any]) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        results["seconds"][name], results[name] = time_call(measure)
        print_measurement(name, json.dumps(results[name], default=asdict))
        write_atomically(args.output, json.dumps(results, indent=2, default=asdict) + "\n")

    with tempfile.TemporaryDirectory() as directory:
        record_result("tests", partial(run_gpu_tests, Path(directory)))
        record_result("matmul_tflops", partial(measure_matmul_tflops, scale))
        for model in scale.models:
            model_path = prepare_model(model, scale.device, Path(directory))
            for name, benchmark in list_benchmarks(model_path, scale):
                record_result(f"{model}/{name}", benchmark)
    if results["tests"]["exit_status"]:
        sys.exit(f"Error: a GPU test failed. The measurements are in {args.output}.")


if __name__ == "__main__":
    main()
