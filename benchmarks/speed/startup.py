"""Measure fixed costs: `--help`, the plugin in an unrelated run, and scoring cached rows.

python -m benchmarks.speed.startup [--rows 4000]
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.figures import print_measurement, require_agreement
from benchmarks.inputs import generate_mmmc_rows, stream_jsonl, write_records
from benchmarks.processes import FAITHFUL_EXECUTABLE, JUDGE_MODEL, measure_command
from tests.support.deterministic_judge import reply_with_expected_verdict
from tests.support.mock_llm_server import MockLlmServer

HELP_RUN_COUNT = 7
CACHED_RUN_COUNT = 3


def measure_cached_scoring(judge: str, directory: Path, variables: Mapping[str, str]) -> float:
    """Score the rows once to fill the cache. Return the median seconds of scoring them again."""
    command = [FAITHFUL_EXECUTABLE, "score", "rows.jsonl", "--task=mmmc", f"--judge={judge}"]
    first_run, *cached_runs = (
        directory / judge / str(index) for index in range(1 + CACHED_RUN_COUNT)
    )
    measure_command([*command, "--output", first_run], directory, variables)
    expected = list(stream_jsonl(first_run / "samples.jsonl"))
    seconds = []
    for run in cached_runs:
        seconds.append(measure_command([*command, "--output", run], directory, variables).seconds)
        require_agreement("The cached run", list(stream_jsonl(run / "samples.jsonl")), expected)
        if call_count := json.loads((run / "run.json").read_bytes())["usage"]["calls"]:
            sys.exit(f"The cached run made {call_count:,} judge calls.")
    return statistics.median(seconds)


def main() -> None:
    """Print each fixed cost."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000, help="Number of cached rows to score.")
    row_count = parser.parse_args().rows
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        MockLlmServer(reply_with_expected_verdict) as server,
    ):
        directory = Path(temporary_directory)
        seconds = statistics.median(
            measure_command([FAITHFUL_EXECUTABLE, "--help"], directory).seconds
            for _ in range(HELP_RUN_COUNT)
        )
        print_measurement("lmms-faithful --help", f"{seconds:.2f} s")

        measure_command([sys.executable, Path(__file__).with_name("plugin_startup.py")], directory)
        seconds = float((directory / "seconds").read_text())
        print_measurement("plugin overhead in an unrelated run", f"{seconds:.3f} s")

        write_records(directory / "rows.jsonl", generate_mmmc_rows(row_count))
        for judge, variables in ((JUDGE_MODEL, {"FAITHFUL_API_BASE": server.url}), ("local", {})):
            seconds = measure_cached_scoring(judge, directory, variables)
            print_measurement(f"{row_count:,} cached rows, {judge}", f"{seconds:.2f} s")


if __name__ == "__main__":
    main()
