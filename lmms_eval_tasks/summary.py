"""Print a run to the terminal: a few judged examples, the metrics and the judge's cost."""

import textwrap
from typing import Any

from judges.base import Usage
from lmms_eval_tasks.data.row import Sample
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.registry import find_benchmark
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.scoring import format_generation_failures, get_response_text

_MAX_EXAMPLES = 4
_MAX_LINE_WIDTH = 200


def print_summary(run: Run) -> None:
    """Print the examples and metrics of `run` if it is scored, and its failed generations."""
    record = run.record
    failure_lines = format_generation_failures(run.samples)
    if failure_lines:
        failure_lines = ["Failed generations:", *failure_lines, ""]
    if record.status != "scored":
        heading = f"{len(run.samples)} responses, not judged: {run.directory}"
        print("\n".join(["", heading, "", *failure_lines]), flush=True)
        return
    lines = [
        "",
        *_format_examples(run),
        format_metric_table(run),
        "",
        *failure_lines,
        f"Judge: {format_usage(record.usage)}",
        f"Run: {run.directory}",
        "",
    ]
    print("\n".join(lines), flush=True)


def format_metric_table(run: Run) -> str:
    """Format each metric of a scored run with its 95% interval, under a title."""
    record = run.record
    subject = ", ".join(filter(None, [record.dataset_label, record.model]))
    width = max(30, *(len(name) + 1 for name in run.metrics))
    lines = [
        f"{subject}, judged by {record.judge_name}",
        f"{'':{width}}{'value':>7}  95% interval       n",
    ]
    for name, estimate in run.metrics.items():
        interval = f"{estimate.low:.2f} to {estimate.high:.2f}"
        lines.append(f"{name:{width}}{estimate.value:7.2f}  {interval:16}{estimate.n:4}")
    protocol_note = find_benchmark(record.benchmark).protocol_note
    notes = filter(None, [protocol_note, record.dataset.describe_unavailable_rows()])
    return "\n".join([*lines, *notes])


def format_usage(usage: Usage) -> str:
    """Format the judge's calls, tokens and cost as one line."""
    text = f"{usage.calls:,} call{'s' * (usage.calls != 1)}, {usage.cached:,} from the cache"
    if usage.prompt_tokens:
        text += f", {usage.prompt_tokens:,} prompt and {usage.completion_tokens:,} reply tokens"
        text += ", price unknown" if usage.cost is None else f", ${usage.cost:.4f}"
    return text


def _format_examples(run: Run) -> list[str]:
    """Format the first sample with each outcome, without its reasoning."""
    describe_outcome = find_benchmark(run.record.benchmark).describe_outcome
    examples: dict[str, Sample[Any]] = {}
    for sample in filter(is_judged, run.samples):
        examples.setdefault(describe_outcome(sample), sample)
    lines = []
    for outcome, sample in list(examples.items())[:_MAX_EXAMPLES]:
        columns = {**sample, "response": get_response_text(sample)}
        lines.append(f"[{outcome}]")
        for name in ("question", "answer", "response", "reason"):
            if name == "response" or columns.get(name) not in (None, ""):
                lines.append(f"  {name:9} {_format_single_line(str(columns[name]))}")
        lines.append("")
    return lines


def _format_single_line(text: str) -> str:
    """Shorten `text`, and blank its control characters, which could drive the terminal."""
    printable = "".join(char if char.isprintable() else " " for char in text[: 2 * _MAX_LINE_WIDTH])
    return textwrap.shorten(printable, _MAX_LINE_WIDTH, placeholder=" ...")
