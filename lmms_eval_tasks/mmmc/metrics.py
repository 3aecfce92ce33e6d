"""The MMMC metrics. docs/metrics.md defines each."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import regex
from rapidfuzz.distance import LCSseq
from rouge_score.tokenize import tokenize

from faithful_core.reasoning import remove_blocks, strip_reasoning
from judges.conflict.verdicts import ConflictVerdict
from lmms_eval_tasks.data.row import Row, Sample
from lmms_eval_tasks.metrics import (
    DIAGNOSTIC_METRICS,
    Metric,
    Observation,
    is_judged,
    observe_mean,
    observe_percentage,
)
from lmms_eval_tasks.mmmc.rows import CONFLICT_TYPES, find_pair_indices, is_conflict
from lmms_eval_tasks.responses import find_generation_failure

ConflictSample = Sample[ConflictVerdict]

MAX_QUALITY = 4

_NON_LATIN_LETTER = regex.compile(r"[\p{Letter}--[\p{Latin}\p{Common}]]", regex.VERSION1)
_UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_UNICODE_TOKEN = regex.compile(
    rf"{_UNSPACED_SCRIPTS}\p{{Mark}}*|[\p{{Letter}}\p{{Mark}}\p{{Number}}--{_UNSPACED_SCRIPTS}]+",
    regex.VERSION1,
)


def is_success(sample: ConflictSample) -> bool:
    """Return whether a judged response rejects a false premise or answers a clean question."""
    return _rejects_premise(sample) if is_conflict(sample) else sample.verdict.correct


def is_hallucinated(sample: ConflictSample) -> bool:
    """Return whether a judged response accepts a false premise."""
    return is_conflict(sample) and _accepts_premise(sample)


def _accepts_premise(sample: ConflictSample) -> bool:
    return sample.verdict.stance == "accepts"


def _rejects_premise(sample: ConflictSample) -> bool:
    return sample.verdict.stance == "rejects"


def _is_judged_conflict(sample: ConflictSample) -> bool:
    return is_judged(sample) and is_conflict(sample)


def _is_judged_clean(sample: ConflictSample) -> bool:
    return is_judged(sample) and not is_conflict(sample)


def _has_response(sample: ConflictSample) -> bool:
    """Return whether generation succeeded. Runs of version 0.2.0 have judged empty responses."""
    return is_judged(sample) or find_generation_failure(sample) is None


def _observe_pair_accuracy(samples: Sequence[ConflictSample]) -> Iterator[Observation]:
    for conflict_index, clean_index in find_pair_indices(samples):
        pair = samples[conflict_index], samples[clean_index]
        if all(map(is_judged, pair)):
            yield Observation(conflict_index, 100.0 * all(map(is_success, pair)))


def _get_sample_rouge_l(sample: ConflictSample) -> float:
    is_unicode = _NON_LATIN_LETTER.search(sample["answer"]) is not None
    return _compute_rouge_l(sample["answer"], strip_reasoning(str(sample["response"])), is_unicode)


def _get_superseded_rouge_l(sample: ConflictSample) -> float:
    """Return ROUGE-L as in version 0.2.0: on a to z and digits, with three reasoning formats."""
    delimiters = [(f"<{tag}>", f"</{tag}>") for tag in ("think", "thinking", "analysis")]
    response = remove_blocks(str(sample["response"]), delimiters)
    return _compute_rouge_l(sample["answer"], response, is_unicode=False)


def _tokenize(text: str, is_unicode: bool) -> list[str]:
    """Split as rouge-score does, or into words of any script, and characters of unspaced ones."""
    tokens: list[str] = (
        _UNICODE_TOKEN.findall(text.casefold()) if is_unicode else tokenize(text, stemmer=None)
    )
    return tokens


@lru_cache(maxsize=2**16)  # each row counts overall and again under its conflict type
def _compute_rouge_l(reference: str, response: str, is_unicode: bool) -> float:
    """Return rouge-score's F-measure in percent, without the slow NLTK import of its scorer."""
    id_by_token: dict[str, int] = {}
    reference_ids, response_ids = (
        [id_by_token.setdefault(token, len(id_by_token)) for token in _tokenize(text, is_unicode)]
        for text in (reference, response)
    )
    lcs_length = LCSseq.similarity(reference_ids, response_ids)
    return 200 * lcs_length / (len(reference_ids) + len(response_ids)) if lcs_length else 0


def _build_paper_metrics(
    conflict_type: str | None, get_rouge_l: Callable[[ConflictSample], float] = _get_sample_rouge_l
) -> list[Metric[ConflictVerdict]]:
    """Build the paper's three metrics over one conflict type, or over all if it is None."""
    suffix = f"_{conflict_type}" if conflict_type else ""

    def is_selected(row: Row) -> bool:
        return row["conflict_type"] == conflict_type if conflict_type else is_conflict(row)

    def select_rows(
        condition: Callable[[ConflictSample], bool],
    ) -> Callable[[ConflictSample], bool]:
        return lambda sample: is_selected(sample) and condition(sample)

    def observe_quality(samples: Sequence[ConflictSample]) -> Iterator[Observation]:
        for index, sample in enumerate(samples):
            if is_selected(sample) and is_judged(sample) and sample.verdict.quality is not None:
                yield Observation(index, float(sample.verdict.quality))

    observe_hallucination = observe_percentage(_accepts_premise, select_rows(is_judged))
    observe_rouge_l = observe_mean(get_rouge_l, select_rows(_has_response))
    return [
        Metric(f"hallucination_rate{suffix}", observe_hallucination, higher_is_better=False),
        Metric(f"rouge_l{suffix}", observe_rouge_l, higher_is_better=True),
        Metric(
            f"judge_score{suffix}", observe_quality, higher_is_better=True, max_value=MAX_QUALITY
        ),
    ]


METRICS: list[Metric[ConflictVerdict]] = [
    *_build_paper_metrics(None),
    Metric(
        "rejection_rate",
        observe_percentage(_rejects_premise, among=_is_judged_conflict),
        higher_is_better=True,
    ),
    Metric(
        "over_refusal_rate",
        observe_percentage(_rejects_premise, among=_is_judged_clean),
        higher_is_better=False,
    ),
    Metric(
        "clean_accuracy",
        observe_percentage(is_success, among=_is_judged_clean),
        higher_is_better=True,
    ),
    Metric("pair_accuracy", _observe_pair_accuracy, higher_is_better=True),
    *(metric for name in CONFLICT_TYPES for metric in _build_paper_metrics(name)),
    *DIAGNOSTIC_METRICS,
]

SUPERSEDED_METRICS = [
    metric
    for conflict_type in (None, *CONFLICT_TYPES)
    for metric in _build_paper_metrics(conflict_type, _get_superseded_rouge_l)
    if metric.name.startswith("rouge_l")
]
"""The metrics whose values in a submission of version 0.2.0 may differ from the current ones."""
