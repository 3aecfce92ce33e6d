"""Warnings about a run that a reader should see beside its metrics."""

from collections.abc import Iterator

from lmms_eval_tasks.metrics import TRUNCATION_RATE, UNJUDGED_RATE, is_judged
from lmms_eval_tasks.registry import find_view
from lmms_eval_tasks.runs import Run


def find_run_warnings(run: Run) -> Iterator[str]:
    """Yield the benchmark's warnings, and a sentence each on unjudged and truncated rows."""
    yield from find_view(run.record.benchmark).find_warnings(run.record)
    if sentence := run.record.dataset.describe_unavailable_rows():
        yield sentence
    if unjudged_count := sum(not is_judged(sample) for sample in run.samples):
        yield (
            f"{unjudged_count:,} of {len(run.samples):,} rows have no verdict. They count in "
            f"{UNJUDGED_RATE.name}, and in no judged metric."
        )
    if (rate := run.metrics.get(TRUNCATION_RATE.name)) and rate.value:
        yield (
            f"{round(rate.value * rate.n / 100):,} of {rate.n:,} responses were truncated at the "
            f"token limit ({TRUNCATION_RATE.name} {rate.value:.1f}%)."
        )
