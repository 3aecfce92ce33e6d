"""Measure each command's time and peak memory at 10 items, the typical size, and 10 times that.

    python -m benchmarks.speed.scaling [WORKLOAD ...] [--scale 0.1] [--repeats 5]

Growth is 10 times the cost per item of the large job, divided by that of the typical job, after
the cost at 10 items is subtracted from both. Linear scaling gives 10. The range in parentheses
allows for noise in the typical job; it is not a confidence interval.

The judge is `local`. Workloads run in parallel, each pinned to one core.
"""

import argparse
import math
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.figures import print_measurement
from benchmarks.processes import (
    FAITHFUL_EXECUTABLE,
    LMMS_EVAL_EXECUTABLE,
    ResourceUsage,
    measure_command,
)
from benchmarks.speed.scaling_workloads import WORKLOADS, Workload

MIN_SIZE, SIZE_FACTOR = 10, 10

# The noise of one measurement is the larger of an absolute and a relative amount.
NOISE_SECONDS, RELATIVE_TIME_NOISE = 0.05, 0.1
NOISE_MEGABYTES, RELATIVE_MEMORY_NOISE = 2, 0.01

_EXECUTABLES = {
    "lmms-faithful": FAITHFUL_EXECUTABLE,
    "lmms-eval": LMMS_EVAL_EXECUTABLE,
    "python": sys.executable,
}

Sizes = tuple[int, int, int]


class Growth(NamedTuple):
    """The growth of the medians, with the lower and upper bounds that the noise allows."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if self.high > SIZE_FACTOR**2:  # The range cannot rule out quadratic growth.
            return f"at least {self.low:.0f}x" if self.low > SIZE_FACTOR else "below the noise"
        return f"{self.value:.1f}x ({self.low:.1f} to {self.high:.1f})"


def compute_growth(
    sizes: Sizes, costs: Sequence[Sequence[float]], absolute_noise: float, relative_noise: float
) -> Growth:
    """Return the growth that the module docstring defines. `costs` has the runs at each size."""
    baseline, typical, large = map(median, costs)
    spread = max((max(runs) - min(runs)) / 2 for runs in costs[:2])
    noise = max(absolute_noise, relative_noise * typical, spread)
    size_ratio = (sizes[1] - sizes[0]) / (sizes[2] - sizes[0])
    numerator = SIZE_FACTOR * size_ratio * max(large - baseline, 0)
    increases = (typical - baseline, typical - baseline + noise, typical - baseline - noise)
    value, low, high = (
        numerator / increase if increase > 0 else math.inf for increase in increases
    )
    return Growth(value, min(low, numerator / noise), high)


def compute_time_and_memory_growth(
    sizes: Sizes, usages: Sequence[Sequence[ResourceUsage]]
) -> tuple[Growth, Growth]:
    """Return both growths. Time excludes imports, which dominate a small job and its noise."""
    seconds = [[run.seconds - run.import_seconds for run in runs] for runs in usages]
    megabytes = [[run.megabytes for run in runs] for runs in usages]
    return (
        compute_growth(sizes, seconds, NOISE_SECONDS, RELATIVE_TIME_NOISE),
        compute_growth(sizes, megabytes, NOISE_MEGABYTES, RELATIVE_MEMORY_NOISE),
    )


def run_commands(workload: Workload, size: int, cache_directory: Path) -> list[ResourceUsage]:
    """Run each command of `workload` once, on a new input of `size` items."""
    variables = {
        "FAITHFUL_CACHE_DIR": str(cache_directory),
        "PYTHONPROFILEIMPORTTIME": "1",
        **workload.variables,
    }
    with tempfile.TemporaryDirectory() as directory:
        workload.write_input(Path(directory), size)
        commands = (
            [argument.format(size=size, cache=cache_directory) for argument in shlex.split(command)]
            for command in workload.commands.values()
        )
        return [
            measure_command([_EXECUTABLES[program], *arguments], Path(directory), variables)
            for program, *arguments in commands
        ]


def measure_workload(
    workload: Workload, sizes: Sizes, repeats: int
) -> list[list[list[ResourceUsage]]]:
    """Return usages by command, size and run. The typical size repeats after the large one."""
    schedule = [*sizes, *[sizes[1]] * (0 if workload.has_slow_startup else repeats - 1)]
    with tempfile.TemporaryDirectory() as cache_directory:
        workload.warm_cache(Path(cache_directory))
        runs = [(size, run_commands(workload, size, Path(cache_directory))) for size in schedule]
    return [
        [[usages[index] for run_size, usages in runs if run_size == size] for size in sizes]
        for index in range(len(workload.commands))
    ]


def print_growth(command: str, sizes: Sizes, usages: Sequence[Sequence[ResourceUsage]]) -> None:
    """Print one command's median time and memory at each size, and their growth."""
    seconds = " / ".join(f"{median(run.seconds for run in runs):.1f}" for runs in usages)
    megabytes = " / ".join(f"{median(run.megabytes for run in runs):,.0f}" for runs in usages)
    time_growth, memory_growth = compute_time_and_memory_growth(sizes, usages)
    print_measurement(
        command, f"{seconds} s, growth {time_growth}; {megabytes} MB, growth {memory_growth}"
    )


def create_pinned_executor() -> ThreadPoolExecutor:
    """Return one thread per core, whose subprocesses stay on that core. Off Linux, one thread."""
    if sys.platform != "linux":
        return ThreadPoolExecutor(1)
    cores = sorted(os.sched_getaffinity(0))
    return ThreadPoolExecutor(
        len(cores), initializer=lambda: os.sched_setaffinity(0, {cores.pop()})
    )


def main() -> None:
    """Measure the workloads, and print the growth of each command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", choices=WORKLOADS, help="Workloads to measure. Default: all."
    )
    parser.add_argument("--scale", type=float, default=1, help="Factor on each typical size.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs at the typical size.")
    options = parser.parse_args()
    with create_pinned_executor() as executor:
        jobs = []
        for name in options.workloads or WORKLOADS:
            workload = WORKLOADS[name]
            typical_size = max(MIN_SIZE + 1, round(workload.typical_size * options.scale))
            sizes = MIN_SIZE, typical_size, SIZE_FACTOR * typical_size
            future = executor.submit(measure_workload, workload, sizes, options.repeats)
            jobs.append((name, workload, sizes, future))
        for name, workload, sizes, future in jobs:
            counts = " / ".join(f"{size:,}" for size in sizes)
            print(f"{name}: {counts} {workload.unit}", flush=True)
            for command, usages in zip(workload.commands, future.result(), strict=True):
                print_growth(command, sizes, usages)


if __name__ == "__main__":
    main()
