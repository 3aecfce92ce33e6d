"""Inject a small model's errors into generated explanations, and find the judge's wrong verdicts.

Such a model keeps the generator's sentence templates and fills them incorrectly. The ground truth
comes from regular expressions for those templates, which share no code with the parser.
"""

import re
from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from judges.charts.claims import ChartCase, ChartVerdict
from judges.charts.evidence import Evidence
from judges.charts.local import LocalChartJudge
from judges.settings import JudgeSettings
from lmms_eval_tasks.charts.generator.questions import generate_questions
from lmms_eval_tasks.charts.generator.tables import generate_charts

_NUMBER = r"(?<![\d.])\d{1,3}(?:\.\d+)?(?!\d)"
_VALUE, _SCOPE = rf"(?P<value>{_NUMBER})%?", r"(?: for (?P<series>.+?))?"
_OPPOSITES = {"high": "low", "low": "high", "increased": "decreased", "decreased": "increased"}
_UNKNOWN_LABELS = ["Tomatoes", "Sun", "Basel", "Shoe Boxes", "Leopard", "Milk", "USA", "Other"]


class JudgeError(NamedTuple):
    """A true sentence that was not supported, or a false one that was not unsupported."""

    sentence: str
    is_true: bool
    case: ChartCase


def run_error_injection(
    chart_count: int, seed: int, tolerance: float
) -> tuple[Counter[bool], list[JudgeError]]:
    """Return the number of true and false sentences that were judged, and the wrong verdicts."""
    rng, judge = Random(seed), LocalChartJudge(JudgeSettings(tolerance=tolerance))
    tables = list(generate_charts("train", chart_count, seed))
    counts, errors = Counter[bool](), []
    for chart in tables:
        for example in generate_questions(chart, rng, 6):
            sentences = [*example.steps, example.claim]
            for _ in range(rng.randint(1, 3)):
                _inject_error(sentences, chart, rng.choice(tables), rng)
            case = ChartCase(" ".join(sentences) + "\nAnswer: 1", chart, example.question)
            (verdict,) = judge.judge([case])
            assert isinstance(verdict, ChartVerdict)
            for sentence, verdicts in zip(
                sentences, _get_sentence_verdicts(sentences, verdict), strict=True
            ):
                if (is_true := evaluate_sentence(sentence, chart, tolerance)) is not None:
                    counts[is_true] += 1
                    if not (verdicts == {"supported"} if is_true else "unsupported" in verdicts):
                        errors.append(JudgeError(sentence, is_true, case))
    return counts, errors


def _get_sentence_verdicts(sentences: list[str], verdict: ChartVerdict) -> Iterator[set[str]]:
    start = 0
    for sentence in sentences:
        end = start + len(sentence) + 1
        yield {c.verdict for c in verdict.claims if c.span and start <= c.span[0] < end}
        start = end


def _inject_error(sentences: list[str], chart: Evidence, other: Evidence, rng: Random) -> None:
    """Repeat a sentence, or change a label, a number or a direction in it or everywhere."""
    position = rng.randrange(len(sentences))
    if rng.random() < 0.15:
        sentences.insert(position, sentences[position])
        return
    axes = [list(chart.categories), [series.name for series in chart.series if chart.series[1:]]]
    foreign_axes = [[*other.categories], [s.name for s in other.series if other.series[1:]]]
    options = [
        (
            rf"\b{label}\b",
            rng.choice([*labels, *labels, *foreign, _generate_unknown_label(label, rng)]),
        )
        for labels, foreign in zip(axes, foreign_axes, strict=True)
        for label in labels
        if label in sentences[position]
    ]
    for number in re.findall(_NUMBER, sentences[position]):
        copied = rng.choice(rng.choice(chart.series).values).rstrip("%")
        wrong = [copied, str(rng.randint(0, 9)), str(rng.randint(10, 199)), f"{rng.random():.2f}"]
        options.append((rf"(?<![\d.]){re.escape(number)}(?!\.?\d)", rng.choice(wrong)))
    options += [
        (word, opposite) for word, opposite in _OPPOSITES.items() if word in sentences[position]
    ]
    if options:
        pattern, text = rng.choice(options)
        for index in range(len(sentences)) if rng.random() < 0.4 else [position]:
            sentences[index] = re.sub(pattern, text, sentences[index], count=1)


def _generate_unknown_label(label: str, rng: Random) -> str:
    if label.isdecimal():
        return str(int(label) + rng.choice([-100, -10, -6, 6, 10, 1000]))
    return rng.choice([*_UNKNOWN_LABELS, label[:2] + "x" + label[:1:-1] + "o"])


def evaluate_sentence(sentence: str, chart: Evidence, tolerance: float) -> bool | None:
    """Return whether `sentence` is true, or None if it is ambiguous or wrong within `tolerance`."""
    try:
        return _evaluate_template(sentence.removesuffix("."), chart, tolerance)
    except KeyError:  # a label that the chart does not have
        return False
    except ZeroDivisionError:
        return None


def _evaluate_template(sentence: str, chart: Evidence, tolerance: float) -> bool | None:
    lines = {
        series.name if chart.series[1:] else None: {
            label: float(value.rstrip("%"))
            for label, value in zip(chart.categories, series.values, strict=True)
        }
        for series in chart.series
    }
    cells = {
        match_template.format(label, name): value
        for name, line in lines.items()
        for label, value in line.items()
        for match_template in (["{0} ({1})", "{1} in {0}"] if name else ["{0}"])
    }

    def match_template(pattern: str) -> re.Match[str] | None:
        return re.fullmatch(pattern, sentence)

    if m := match_template(r"The value for (.+) is (high|low)er than the value for (.+)"):
        return (cells[m[1]] - cells[m[3]]) * (1 if m[2] == "high" else -1) > 0
    if m := match_template(rf"The value for (?P<of>.+) is {_VALUE}") or match_template(
        rf"The chart shows {_VALUE} for (?P<of>.+)"
    ):
        return _compare_value(m["value"], cells[m["of"]], tolerance)
    if m := match_template(rf"(.+) has the (second )?(high|low)est value{_SCOPE}"):
        line = lines[m["series"]]
        return line[m[1]] == sorted(line.values(), reverse=m[3] == "high")[bool(m[2])]
    if m := match_template(rf"There are (\d+) values{_SCOPE} above {_VALUE}"):
        return int(m[1]) == sum(v > float(m["value"]) for v in lines[m["series"]].values())
    if m := match_template(rf"The (\w+) (?:of|between) (.+) (?:and|to) (.+) is {_VALUE}"):
        a, b = cells[m[2]], cells[m[3]]
        results = {"difference": abs(a - b), "average": (a + b) / 2, "ratio": a / b}
        return _compare_value(m["value"], results.get(m[1], a + b), tolerance)
    if m := match_template(rf"The value{_SCOPE} (in|de)creased(?: by {_VALUE})? from (.+) to (.+)"):
        a, b = lines[m["series"]][m[4]], lines[m["series"]][m[5]]
        change = 100 * (b - a) / a * (1 if m[2] == "in" else -1)
        if m[4] > m[5]:
            return None  # backwards in time
        return change > 0 and (m["value"] is None or _compare_value(m["value"], change, tolerance))
    return None


def _compare_value(stated: str, actual: float, tolerance: float) -> bool | None:
    error = abs(float(stated) - actual)
    if error < 0.006 or (error <= 0.05 and actual > 5):
        return True
    rounding = 10.0 ** -len(stated.partition(".")[2]) / (2 - ("." in stated))
    return False if error > 1.001 * max(tolerance * abs(actual), rounding) else None
