"""Run the named benchmarks, or the default set, each in its own process.

    python -m benchmarks
    python -m benchmarks startup scaling
    python -m benchmarks.speed.judging --help     # the options of one benchmark

FAITHFUL_TEST_DATA names the test data directory. The compared tools are installed into .venv-peers,
unless BENCHMARK_PEERS names an environment that has them. docs/results.md has the figures.
"""

import argparse
import subprocess
import sys
import time

from benchmarks.inputs import get_test_data_directory

_MODULES = (
    "benchmarks.speed.startup",
    "benchmarks.speed.judging",
    "benchmarks.speed.chart_cost",
    "benchmarks.judge_accuracy.local_judge",
    "benchmarks.speed.chart_speed",
    "benchmarks.speed.generation",
    "benchmarks.speed.training",
    "benchmarks.speed.build_conflicts",
    "benchmarks.speed.scaling",
)
MODULES_BY_NAME = {module.rpartition(".")[2]: module for module in _MODULES}


def main() -> None:
    """Run the benchmarks, and exit with an error that lists those that failed."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names", nargs="*", choices=MODULES_BY_NAME, metavar="NAME", help="Any of: %(choices)s."
    )
    names = parser.parse_args().names or MODULES_BY_NAME
    data_directory = get_test_data_directory()  # Fail before the first benchmark if it is missing.

    failed_names = []
    for name in names:
        print(f"== {name}", flush=True)
        start_time = time.perf_counter()
        arguments = [data_directory] if name == "chart_speed" else []
        if subprocess.run([sys.executable, "-m", MODULES_BY_NAME[name], *arguments]).returncode:
            failed_names.append(name)
        print(f"({time.perf_counter() - start_time:.0f} s)\n", flush=True)
    if failed_names:
        sys.exit(f"These benchmarks failed: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
