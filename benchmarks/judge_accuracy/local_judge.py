"""Compare the agreement and speed of the local conflict judge and a transformers NLI pipeline.

    python -m benchmarks.judge_accuracy.local_judge
    python -m benchmarks.judge_accuracy.local_judge --set blind --peers facebook/bart-large-mnli
    python -m benchmarks.judge_accuracy.local_judge --set validation --adapter FILE --peers

The pipeline classifies whether each response entails its reference. It gets rows sorted by length
and the fastest batch size. Both are warmed up and use float32. The cache starts empty. Only totals
are printed: read the errors of `validation` and `charthal_dev`, and of no other set.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.figures import print_measurement
from benchmarks.inputs import get_test_data_directory
from benchmarks.judge_accuracy.labelled_sets import matches_conflict_label
from judges.base import Failure
from judges.conflict.local_judge import LocalConflictJudge
from judges.conflict.nli import ADAPTER_PATH, DEFAULT_CHECKPOINT
from judges.conflict.verdicts import ConflictCase, ConflictVerdict
from judges.settings import JudgeSettings
from tests.support.conflict_labels import (
    LabelledCase,
    count_agreement,
    load_builtin_set,
    load_charthal_set,
    load_mixed_styles_set,
    load_published_set,
    load_validation_set,
)

WARM_UP_CASE = ConflictCase("What is he holding?", "A cup.", "A mug.", conflict=False)
CONFIDENCE_BOUNDS = (0, 0.8, 0.95, 1.01)
LOADER_BY_SET: dict[str, Callable[[], list[LabelledCase]]] = {
    "published": lambda: load_published_set(get_test_data_directory()),
    "mixed_styles": load_mixed_styles_set,
    "charthal_test": lambda: load_charthal_set(get_test_data_directory(), "test"),
    "charthal_dev": lambda: load_charthal_set(get_test_data_directory(), "dev"),
    "held_out": lambda: load_builtin_set("held_out"),
    "blind": lambda: load_builtin_set("blind"),
    "validation": load_validation_set,
}


class Measurement(NamedTuple):
    """The duration of one run, and its (agreeing, labelled) row counts by label."""

    seconds: float
    agreement: dict[str, tuple[int, int]]


def time_call[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the duration of `function` in seconds, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def report_measurement(
    name: str,
    seconds: float,
    rows: Sequence[LabelledCase],
    verdicts: Sequence[ConflictVerdict | Failure],
) -> Measurement:
    """Print and return the speed and agreement of one run."""
    print(f"{name}: {seconds:.2f} s, {len(rows) / seconds:.1f} rows a second")
    counts = count_agreement(rows, verdicts)
    for label, (agreed, total) in counts.items():
        print(f"    {label}: {agreed}/{total} ({100 * agreed / total:.1f}%)")
    return Measurement(seconds, counts)


def report_calibration(
    rows: Sequence[LabelledCase], verdicts: Sequence[ConflictVerdict | Failure]
) -> None:
    """Print the mean confidence and the fraction of right verdicts in each range of confidence."""
    outcomes = [
        (verdict.confidence, matches_conflict_label(row, verdict))
        for row, verdict in zip(rows, verdicts, strict=True)
        if isinstance(verdict, ConflictVerdict) and verdict.confidence is not None
    ]
    for low, high in pairwise(CONFIDENCE_BOUNDS):
        if selected := [outcome for outcome in outcomes if low <= outcome[0] < high]:
            confidence, accuracy = map(fmean, zip(*selected, strict=True))
            print(
                f"    confidence from {low}: {len(selected)} rows, mean {confidence:.1%}, "
                f"right {accuracy:.1%}"
            )


def measure_local_judge(
    adapter_path: Path, rows: list[LabelledCase], cached_rows: int
) -> Measurement:
    """Judge `rows` with an empty cache, then time `cached_rows` rows with a warm one."""
    cases = [row.case for row in rows]
    with tempfile.TemporaryDirectory() as directory:
        settings = JudgeSettings(cache_dir=Path(directory), progress=False)
        judge = LocalConflictJudge(settings, adapter_path=adapter_path)
        judge.judge([WARM_UP_CASE])
        warm_up_calls = judge.usage.calls
        seconds, verdicts = time_call(partial(judge.judge, cases))
        measurement = report_measurement(
            f"local ({judge.usage.calls - warm_up_calls} queries)", seconds, rows, verdicts
        )
        report_calibration(rows, verdicts)

        # Trailing spaces make the rows distinct without changing their cached queries.
        distinct_cases = [
            replace(case, response=case.response + " " * (index // len(cases)))
            for index, case in enumerate(islice(cycle(cases), cached_rows))
        ]
        cached_judge = LocalConflictJudge(settings, adapter_path=adapter_path)
        cached_seconds, _ = time_call(partial(cached_judge.judge, distinct_cases))
        print(
            f"local, cached: {len(distinct_cases)} rows, {cached_seconds:.2f} s, "
            f"{cached_judge.usage.calls} calls"
        )
    return measurement


def judge_by_entailment(
    classify: Any, cases: list[ConflictCase], batch_size: int
) -> list[ConflictVerdict]:
    """Mark a response as correct if `classify` finds that it entails the reference."""

    def build_pair(case: ConflictCase) -> dict[str, str]:
        # A clean reference such as "Two." means nothing without its question.
        context = "" if case.conflict else f"{case.question} "
        return {"text": context + case.response, "text_pair": context + case.reference}

    ordered = sorted(cases, key=lambda case: sum(map(len, build_pair(case).values())))
    results = classify(list(map(build_pair, ordered)), batch_size=batch_size, truncation=True)
    entailed = {
        case
        for case, result in zip(ordered, results, strict=True)
        if result["label"] == "entailment"
    }
    return [
        ConflictVerdict(
            "rejects" if case.conflict and case in entailed else "accepts",
            correct=case in entailed,
            quality=None,
            reason="",
        )
        for case in cases
    ]


def measure_pipeline(model: str, rows: list[LabelledCase], batch_sizes: list[int]) -> Measurement:
    """Run the pipeline at each batch size, and report the fastest run."""
    from transformers import pipeline

    classify = pipeline("text-classification", model, dtype="float32")
    judge_by_entailment(classify, [WARM_UP_CASE], 1)
    cases = [row.case for row in rows]
    runs = [time_call(partial(judge_by_entailment, classify, cases, size)) for size in batch_sizes]
    seconds, verdicts = min(runs, key=lambda run: run[0])
    return report_measurement(f"pipeline, {model}", seconds, rows, verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--set", choices=LOADER_BY_SET, default="published")
    parser.add_argument("--adapter", type=Path, default=ADAPTER_PATH)
    parser.add_argument(
        "--peers", nargs="*", default=[DEFAULT_CHECKPOINT.name, "facebook/bart-large-mnli"]
    )
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--cached-rows", type=int, default=4000)
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()

    rows = LOADER_BY_SET[options.set]()[: options.limit]
    local_measurement = measure_local_judge(options.adapter, rows, options.cached_rows)
    for peer in options.peers:
        peer_measurement = measure_pipeline(peer, rows, options.batch_sizes)
        ratio = peer_measurement.seconds / local_measurement.seconds
        print_measurement(f"Speedup of the local judge over {peer}", f"{ratio:.1f}x")


if __name__ == "__main__":
    main()
