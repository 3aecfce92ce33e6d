"""Generate questions about any table, each with a true explanation and a false claim to inject.

Published results depend on the seeded output, so the order of calls to `rng` must not change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Literal, NamedTuple, get_args

from judges.charts.evidence import Evidence
from judges.charts.text.numbers import format_number
from lmms_eval_tasks.charts.generator.series import DataPoint, NumericSeries, choose_series

ClaimKind = Literal[
    "value", "comparison", "extreme", "rank", "difference", "ratio", "change", "sum", "mean",
    "count", "trend", "label",
]  # fmt: skip

_MAX_ATTEMPTS_PER_QUESTION = 20


@dataclass(frozen=True)
class QuestionExample:
    """A question with its answer. Its explanation is `steps`, then `claim`, then the answer."""

    kind: ClaimKind
    question: str
    answer: str
    steps: list[str]
    claim: str
    false_claim: str

    @property
    def explanation(self) -> str:
        """A correct and faithful explanation."""
        return self._format_explanation(self.claim)

    @property
    def unfaithful_explanation(self) -> str:
        """The explanation with `false_claim` instead of `claim`. Its answer is still correct."""
        return self._format_explanation(self.false_claim)

    @property
    def columns(self) -> dict[str, str]:
        """The columns that this question adds to a chart's row."""
        names = ("question", "answer", "explanation", "kind")
        return {name: getattr(self, name) for name in names}

    def _format_explanation(self, claim: str) -> str:
        return append_final_answer(" ".join([*self.steps, claim]), self.answer)


class _QuestionDraft(NamedTuple):
    """`claim_template` is true with `true_text` for its "{}", and false with `false_text`."""

    question: str
    answer: str
    cited_points: list[DataPoint]
    claim_template: str
    true_text: str
    false_text: str


def append_final_answer(reasoning: str, answer: str) -> str:
    """Append the "Answer: ..." line that the chart tasks' prompts request."""
    return f"{reasoning.strip()}\nAnswer: {answer.strip()}"


def generate_questions(
    chart: Evidence,
    rng: Random,
    count: int,
    kind: ClaimKind | None = None,
    *,
    read_all: bool = False,
) -> Iterator[QuestionExample]:
    """Yield `count` distinct questions about `chart`, or fewer if its table allows no more.

    An explanation begins with the values that it uses, or with `read_all` the complete series.
    """
    seen_questions: set[str] = set()
    for _ in range(count * _MAX_ATTEMPTS_PER_QUESTION):
        question_kind: ClaimKind = kind or rng.choice(get_args(ClaimKind))
        series = choose_series(chart, rng)
        draft = _BUILDER_BY_KIND[question_kind](series, rng) if series else None
        if not series or not draft or draft.question in seen_questions:
            continue
        seen_questions.add(draft.question)
        step_template = rng.choice(["The value for {} is {}.", "The chart shows {1} for {0}."])
        steps = (
            [_describe_series(series)]
            if read_all
            else [step_template.format(point.name, point.text) for point in draft.cited_points]
        )
        claim, false_claim = (
            draft.claim_template.replace("{}", text, 1)
            for text in (draft.true_text, draft.false_text)
        )
        yield QuestionExample(
            question_kind, draft.question, draft.answer, steps, claim, false_claim
        )
        if len(seen_questions) == count:
            return


def _describe_series(series: NumericSeries) -> str:
    values = ", ".join(f"{point.label}: {point.text}" for point in series.points)
    return f"The values{series.qualifier} are {values}."


def _draw_false_value(value: float, rng: Random) -> float:
    """Draw a number that neither the default tolerance nor rounding can match with `value`."""
    return round(value * rng.uniform(1.5, 2)) + 1


def _sample_descending_pair(series: NumericSeries, rng: Random) -> tuple[DataPoint, DataPoint]:
    larger, smaller = sorted(rng.sample(series.points, 2), key=lambda point: -point.value)
    return larger, smaller


def _build_computation_question(
    name: str, operands: list[DataPoint], result: float, rng: Random
) -> _QuestionDraft:
    true_text = operands[0].format_value(result)
    false_text = operands[0].format_value(_draw_false_value(result, rng))
    question, template = f"What is the {name}?", f"The {name} is {{}}."
    return _QuestionDraft(question, true_text, operands, template, true_text, false_text)


def _build_value_question(series: NumericSeries, rng: Random) -> _QuestionDraft:
    point = rng.choice(series.points)
    question = rng.choice(["What is the value for {}?", "What value does the chart show for {}?"])
    false_text = point.format_value(_draw_false_value(point.value, rng))
    template = f"The value for {point.name} is {{}}."
    return _QuestionDraft(
        question.format(point.name), point.text, [], template, point.text, false_text
    )


def _build_label_question(series: NumericSeries, rng: Random) -> _QuestionDraft | None:
    point = rng.choice(series.points)
    if sum(other.value == point.value for other in series.points) > 1:
        return None
    farthest = max(series.points, key=lambda other: abs(other.value - point.value))
    if abs(farthest.value - point.value) < farthest.value / 3:  # it could be within the tolerance
        return None
    question = f"Which {series.category_noun} has a value of {point.text}{series.qualifier}?"
    template = f"The value for {{}} is {point.text}."
    return _QuestionDraft(question, point.label, [], template, point.name, farthest.name)


def _build_comparison_question(series: NumericSeries, rng: Random) -> _QuestionDraft | None:
    first, second = rng.sample(series.points, 2)
    if first.value == second.value:
        return None
    true_text, false_text = (
        ("higher", "lower") if first.value > second.value else ("lower", "higher")
    )
    asked_text = rng.choice([true_text, false_text])
    question = f"Is the value for {first.name} {asked_text} than the value for {second.name}?"
    answer = "Yes" if asked_text == true_text else "No"
    template = f"The value for {first.name} is {{}} than the value for {second.name}."
    return _QuestionDraft(question, answer, [first, second], template, true_text, false_text)


def _build_rank_question(
    series: NumericSeries, rng: Random, rank_index: int
) -> _QuestionDraft | None:
    superlative = rng.choice(["highest", "lowest"])
    ranking = sorted(series.points, key=lambda point: point.value, reverse=superlative == "highest")
    cited_points = ranking[: rank_index + 2]
    if len({point.value for point in cited_points}) < rank_index + 2:
        return None
    rank = f"the {'second ' * rank_index}{superlative} value{series.qualifier}"
    answer, false_text = ranking[rank_index].label, ranking[-1].label
    question = f"Which {series.category_noun} has {rank}?"
    return _QuestionDraft(question, answer, cited_points, f"{{}} has {rank}.", answer, false_text)


def _build_difference_question(series: NumericSeries, rng: Random) -> _QuestionDraft:
    larger, smaller = _sample_descending_pair(series, rng)
    name = f"difference between {larger.name} and {smaller.name}"
    return _build_computation_question(name, [larger, smaller], larger.value - smaller.value, rng)


def _build_sum_question(series: NumericSeries, rng: Random) -> _QuestionDraft:
    first, second = rng.sample(series.points, 2)
    name = f"{rng.choice(['sum', 'total'])} of {first.name} and {second.name}"
    return _build_computation_question(name, [first, second], first.value + second.value, rng)


def _build_mean_question(series: NumericSeries, rng: Random) -> _QuestionDraft:
    first, second = rng.sample(series.points, 2)
    name = f"average of {first.name} and {second.name}"
    return _build_computation_question(name, [first, second], (first.value + second.value) / 2, rng)


def _build_ratio_question(series: NumericSeries, rng: Random) -> _QuestionDraft:
    larger, smaller = _sample_descending_pair(series, rng)
    name, ratio = f"ratio of {larger.name} to {smaller.name}", larger.value / smaller.value
    true_text, false_text = format_number(ratio), format_number(_draw_false_value(ratio, rng))
    question, template = f"What is the {name}?", f"The {name} is {{}}."
    return _QuestionDraft(question, true_text, [larger, smaller], template, true_text, false_text)


def _build_change_question(series: NumericSeries, rng: Random) -> _QuestionDraft | None:
    indices = sorted(rng.sample(range(len(series.points)), 2))
    earlier, later = (series.points[index] for index in indices)
    percentage = round(100 * abs(later.value - earlier.value) / earlier.value, 1)
    if not series.is_time_series or earlier.number.percent or percentage < 1:
        return None
    verb = "increase" if later.value > earlier.value else "decrease"
    period = f"from {earlier.label} to {later.label}"
    question = f"By what percentage did the value{series.qualifier} {verb} {period}?"
    true_text = f"{format_number(percentage)}%"
    false_text = f"{format_number(_draw_false_value(percentage, rng))}%"
    template = f"The value{series.qualifier} {verb}d by {{}} {period}."
    return _QuestionDraft(question, true_text, [earlier, later], template, true_text, false_text)


def _build_count_question(series: NumericSeries, rng: Random) -> _QuestionDraft | None:
    ranking = sorted(series.points, key=lambda point: -point.value)
    if len(ranking) < 3:
        return None
    count = rng.randint(2, min(3, len(ranking) - 1))
    upper_value, lower_value = ranking[count - 1].value, ranking[count].value
    threshold = round((upper_value + lower_value) / 2)
    if not lower_value < threshold < upper_value or ranking[0].number.scale != 1:
        return None
    condition = f"above {ranking[0].format_value(threshold)}"
    question = f"How many values{series.qualifier} are {condition}?"
    template = f"There are {{}} values{series.qualifier} {condition}."
    return _QuestionDraft(
        question, str(count), ranking[:count], template, str(count), str(count + 2)
    )


def _build_trend_question(series: NumericSeries, rng: Random) -> _QuestionDraft | None:
    first, last = series.points[0], series.points[-1]
    if not series.is_time_series or first.value == last.value:
        return None
    is_increase = last.value > first.value
    true_text, false_text = ("increase", "decrease") if is_increase else ("decrease", "increase")
    asked_text = rng.choice([true_text, false_text])
    period = f"from {first.label} to {last.label}"
    question = f"Did the value{series.qualifier} {asked_text} {period}?"
    answer = "Yes" if asked_text == true_text else "No"
    template = f"The value{series.qualifier} {{}}d {period}."
    return _QuestionDraft(question, answer, [first, last], template, true_text, false_text)


# Each returns None if the series allows no unambiguous question of its kind.
_BUILDER_BY_KIND: dict[ClaimKind, Callable[[NumericSeries, Random], _QuestionDraft | None]] = {
    "value": _build_value_question,
    "comparison": _build_comparison_question,
    "extreme": partial(_build_rank_question, rank_index=0),
    "rank": partial(_build_rank_question, rank_index=1),
    "difference": _build_difference_question,
    "ratio": _build_ratio_question,
    "change": _build_change_question,
    "sum": _build_sum_question,
    "mean": _build_mean_question,
    "count": _build_count_question,
    "trend": _build_trend_question,
    "label": _build_label_question,
}
