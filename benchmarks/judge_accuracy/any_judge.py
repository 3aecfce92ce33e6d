"""Measure a judge's agreement with the labelled sets, and its cost.

    python -m benchmarks.judge_accuracy.any_judge --judge openai/gpt-4o [--limit 50] [--dry-run]

The `FAITHFUL_*` variables apply, so this also measures a self-hosted server, custom prompts or
escalation. An unjudged or undecided row counts as a disagreement.
"""

import argparse
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from benchmarks.figures import print_measurement
from benchmarks.judge_accuracy import labelled_sets
from faithful_core.errors import UserError
from judges.base import Failure, Judge
from judges.charts import chart_judge
from judges.conflict import conflict_judge
from judges.settings import DryRunSettings, read_settings
from lmms_eval_tasks.summary import format_usage


def measure_judge(
    judge: Judge[Any, Any],
    rows_by_set: Mapping[str, Sequence[Any]],
    matches_label: Callable[[Any, Any], bool],
    options: argparse.Namespace,
) -> None:
    """Print the agreement of `judge` on each set, and then its usage."""
    for name, all_rows in rows_by_set.items():
        rows = random.Random(0).sample(all_rows, min(options.limit or len(all_rows), len(all_rows)))
        results = judge.judge([row.case for row in rows])
        if not options.dry_run:
            agreement = labelled_sets.format_agreement(list(map(matches_label, rows, results)))
            failure_count = sum(isinstance(result, Failure) for result in results)
            print_measurement(name, f"{agreement}, {failure_count} unjudged")
    print_measurement("estimated usage" if options.dry_run else "usage", format_usage(judge.usage))


def main() -> None:
    """Measure the conflict judge and the chart judge."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", help="`local` or a litellm model id. Default: FAITHFUL_JUDGE.")
    parser.add_argument("--split", choices=("test", "dev"), default="test", help="Tune on dev.")
    parser.add_argument("--limit", type=int, help="Number of rows to sample from each set.")
    parser.add_argument("--dry-run", action="store_true", help="Only estimate the cost.")
    options = parser.parse_args()
    try:
        settings = read_settings(judge=options.judge)
        if options.dry_run:
            settings = DryRunSettings(**settings.model_dump())
        conflict_sets = labelled_sets.load_conflict_sets(options.split)
        chart_sets = labelled_sets.load_chart_sets(options.split)
        measure_judge(
            conflict_judge(settings), conflict_sets, labelled_sets.matches_conflict_label, options
        )
        measure_judge(chart_judge(settings), chart_sets, labelled_sets.matches_chart_label, options)
    except UserError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
