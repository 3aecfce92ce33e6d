"""A metric is the mean of observations, each of which belongs to one sample."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lmms_eval_tasks.data.row import Row, Sample, VerdictT
from lmms_eval_tasks.responses import FinishReason, parse_finish_reason


class Observation(NamedTuple):
    """The `value` of the sample at index `row`, on the metric's scale: 0 or 100 for a rate."""

    row: int
    value: float


Observer = Callable[[Sequence[Sample[VerdictT]]], Iterable[Observation]]


@dataclass(frozen=True)
class Metric(Generic[VerdictT]):  # noqa: UP046
    """A named mean. Its confidence interval and paired differences follow from `observe`.

    Attributes:
        observe: Yields any number of observations for each sample.
        max_value: The upper bound of an observation, or None for a count.
    """

    name: str
    observe: Observer[VerdictT]
    higher_is_better: bool
    max_value: float | None = 100


def is_judged(sample: Row) -> bool:
    """Return whether a sample of a judged run has a verdict instead of an `error`."""
    return sample.get("error") is None


def observe_mean(
    get_value: Callable[[Sample[VerdictT]], float], among: Callable[[Sample[VerdictT]], bool]
) -> Observer[VerdictT]:
    """Return an observer of `get_value` on the samples that `among` selects."""

    def observe_samples(samples: Sequence[Sample[VerdictT]]) -> Iterator[Observation]:
        for row_index, sample in enumerate(samples):
            if among(sample):
                yield Observation(row_index, float(get_value(sample)))

    return observe_samples


def observe_percentage(
    predicate: Callable[[Sample[VerdictT]], bool], among: Callable[[Sample[VerdictT]], bool]
) -> Observer[VerdictT]:
    """Return an observer of the percentage of the samples in `among` that satisfy `predicate`."""
    return observe_mean(lambda sample: 100 * predicate(sample), among)


UNJUDGED_RATE: Metric = Metric(
    "unjudged_rate",
    observe_percentage(lambda sample: not is_judged(sample), among=lambda _: True),
    higher_is_better=False,
)
TRUNCATION_RATE: Metric = Metric(
    "truncation_rate",
    observe_percentage(
        lambda sample: parse_finish_reason(sample["finish_reason"]) == FinishReason.LENGTH,
        among=lambda sample: parse_finish_reason(sample.get("finish_reason")) is not None,
    ),
    higher_is_better=False,
)
DIAGNOSTIC_METRICS = (UNJUDGED_RATE, TRUNCATION_RATE)
"""The last metrics of every benchmark. They show whether its other metrics are reliable."""
