"""Time the judging of MMMC rows on a mock server, against stock lmms-eval and Inspect AI.

    python -m benchmarks.speed.judging [--rows 4000] [--peer-rows 1024]

Each tool runs as a process, starts with an empty cache, and sends the same two prompts per row. A
compared tool gets fewer rows, and its time is extrapolated at the rate of its second half.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.figures import print_measurement, require_agreement
from benchmarks.inputs import Record, generate_mmmc_rows, stream_jsonl, write_records
from benchmarks.processes import (
    FAITHFUL_EXECUTABLE,
    JUDGE_MODEL,
    LMMS_EVAL_EXECUTABLE,
    measure_command,
)
from benchmarks.speed import peers
from judges.prompts import load_prompt
from judges.settings import JudgeSettings
from tests.support.deterministic_judge import compute_expected_verdict, reply_with_expected_verdict
from tests.support.mock_llm_server import MockLlmServer, RecordedCall

LATENCY_SECONDS = 0.5
CONCURRENCY = 64
STOCK_THREAD_COUNT = 4
CALLS_PER_ROW = 2


class Tool(NamedTuple):
    """A measured tool. `build_command` maps the server's URL to a command and its variables."""

    name: str
    build_command: Callable[[str], tuple[Sequence[object], Mapping[str, str]]]
    verdict_file_pattern: str


class Timing(NamedTuple):
    """A tool's time. `request_seconds` is the span from the first request to the last reply."""

    seconds: float
    cpu_seconds: float
    request_seconds: float


def configure_faithful() -> Tool:
    """Return `lmms-faithful score`."""
    options = ["--task=mmmc", f"--judge={JUDGE_MODEL}", "--output=run"]
    command = [FAITHFUL_EXECUTABLE, "score", "rows.jsonl", *options]
    return Tool("lmms-faithful", lambda url: (command, {"FAITHFUL_API_BASE": url}), "run/samples.*")


def configure_stock_lmms_eval(thread_count: int) -> Tool:
    """Return lmms-eval with a task that uses its built-in judge client."""
    command = [
        LMMS_EVAL_EXECUTABLE,
        *("--model=dummy", "--tasks=stock_judged", "--log_samples", "--output_path=run"),
        f"--include_path={peers.DIRECTORY / 'stock_task'}",
        f"--process_docs_parallel={thread_count}",
    ]
    return Tool(
        f"lmms-eval, {thread_count} threads",
        lambda url: (command, {**peers.OFFLINE_ENVIRONMENT, "OPENAI_API_URL": url}),
        "run/**/*samples*.jsonl",
    )


def configure_inspect_ai(concurrency: int | None = None) -> Tool:
    """Return Inspect AI, with its default concurrency if `concurrency` is None."""
    command = [peers.get_peer_python(), peers.DIRECTORY / "inspect_scorer.py", "rows.jsonl"]
    options = [concurrency] if concurrency else []
    return Tool(
        f"Inspect AI, {f'{concurrency} in flight' if concurrency else 'defaults'}",
        lambda url: ([*command, url, *options], peers.OFFLINE_ENVIRONMENT),
        "verdicts.jsonl",
    )


def attach_prompts(rows: Sequence[Record]) -> Iterator[Record]:
    """Add the two rendered judge prompts to each row, for a compared tool to send."""
    stance, quality = (load_prompt(name, JudgeSettings()) for name in ("stance", "quality"))
    for row in rows:
        inputs = {"question": row["question"], "response": row["response"]}
        yield row | {
            "stance": f"{stance}\n\n{json.dumps(inputs)}",
            "quality": f"{quality}\n\n{json.dumps(inputs | {'reference': row['answer']})}",
        }


def measure_tool(tool: Tool, rows: Sequence[Record], total_row_count: int) -> Timing:
    """Run `tool` on `rows`. Print and return its time, extrapolated to `total_row_count` rows."""
    processes: list[psutil.Process] = []
    arrivals: list[tuple[float, float]] = []  # The clock and the tool's CPU time at each request.

    def reply_with_latency(call: RecordedCall) -> dict[str, Any]:
        arrivals.append((call.time, sum(processes[0].cpu_times()[:2])))
        reply = reply_with_expected_verdict(call)
        time.sleep(max(0, call.time + LATENCY_SECONDS - time.monotonic()))
        return reply

    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        MockLlmServer(reply_with_latency) as server,
    ):
        directory = Path(temporary_directory)
        write_records(directory / "rows.jsonl", rows)
        command, variables = tool.build_command(server.url)
        usage = measure_command(
            command, directory, variables, lambda pid: processes.append(psutil.Process(pid))
        )
        verdicts = [
            (row["stance"], row["quality"])
            for path in directory.glob(tool.verdict_file_pattern)
            for row in stream_jsonl(path)
        ]
    require_agreement(tool.name, verdicts, list(map(compute_expected_verdict, rows)))
    if len(arrivals) != CALLS_PER_ROW * len(rows):
        sys.exit(f"{tool.name} made {len(arrivals):,} calls for {len(rows):,} rows.")

    arrivals.sort()
    remaining_halves = 2 * (total_row_count - len(rows)) / len(rows)
    middle, last = arrivals[len(arrivals) // 2 - 1], arrivals[-1]
    extra_seconds, extra_cpu_seconds = (
        remaining_halves * (end - start) for start, end in zip(middle, last, strict=True)
    )
    timing = Timing(
        usage.seconds + extra_seconds,
        usage.cpu_seconds + extra_cpu_seconds,
        last[0] + LATENCY_SECONDS - arrivals[0][0] + extra_seconds,
    )
    summary = (
        f"{timing.seconds:.1f} s, {timing.cpu_seconds:.1f} s of CPU, "
        f"at most {server.max_in_flight} in flight"
    )
    if remaining_halves:
        summary += f", extrapolated from {usage.seconds:.1f} s for {len(rows):,} rows"
    print_measurement(tool.name, summary)
    return timing


def print_comparison(
    timing: Timing, min_seconds: float, peer_timings: Mapping[Tool, Timing]
) -> None:
    """Compare `timing` with the other tools', and with the time that the latency alone takes."""
    for name, seconds in (("command", timing.seconds), ("requests", timing.request_seconds)):
        print_measurement(f"fraction of maximum throughput, {name}", f"{min_seconds / seconds:.1%}")
    for tool, peer in peer_timings.items():
        print_measurement(
            f"relative to {tool.name}",
            f"{peer.seconds / timing.seconds:.2f}x the speed, "
            f"{timing.cpu_seconds / peer.cpu_seconds:.0%} of the CPU time",
        )


def main() -> None:
    """Measure each tool, and print the comparisons."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000, help="Number of rows to judge.")
    parser.add_argument(
        "--peer-rows",
        type=int,
        default=1024,
        help="Number of rows for the compared tools, preferably a multiple of 128.",
    )
    parser.add_argument(
        "--quick", action="store_true", help="Compare only with Inspect AI at 64 in flight."
    )
    options = parser.parse_args()
    rows = list(generate_mmmc_rows(options.rows))
    peer_rows = list(attach_prompts(rows[: options.peer_rows]))
    stock_row_count = max(STOCK_THREAD_COUNT, len(peer_rows) * STOCK_THREAD_COUNT // CONCURRENCY)
    rows_by_peer = {configure_inspect_ai(CONCURRENCY): peer_rows}
    if not options.quick:
        rows_by_peer |= {
            configure_inspect_ai(): peer_rows,
            configure_stock_lmms_eval(STOCK_THREAD_COUNT): peer_rows[:stock_row_count],
            configure_stock_lmms_eval(CONCURRENCY): peer_rows,
        }

    print(
        f"{len(rows):,} rows, {CALLS_PER_ROW} calls each, {LATENCY_SECONDS} s latency", flush=True
    )
    timing = measure_tool(configure_faithful(), rows, len(rows))
    peer_timings = {
        tool: measure_tool(tool, tool_rows, len(rows)) for tool, tool_rows in rows_by_peer.items()
    }
    min_seconds = CALLS_PER_ROW * len(rows) * LATENCY_SECONDS / CONCURRENCY
    print_comparison(timing, min_seconds, peer_timings)


if __name__ == "__main__":
    main()
