"""Generate labelled responses from HaloQuest and from the conflict builder's templates."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from pydantic import BaseModel, ValidationError

from faithful_core.errors import UserError, format_validation_error
from judge_training.responses import Label, LabelledResponse
from judges.conflict.text import split_words
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row
from lmms_faithful.datasets.conflicts.vocabulary import NOUNS, add_article, load_table

PHRASES: dict[str, list[str]] = {
    name: text.strip().splitlines()
    for name, text in tomllib.loads(Path(__file__).with_name("phrases.toml").read_text()).items()
}
OBJECT_NAMES = sorted({noun.object_class or "person" for noun in NOUNS.values()} - {"person"})

_TEMPLATES = load_table("templates")
COLORS = ["red", "blue", "green", "yellow", "black", "white", "brown", "pink", "purple"]
_NUMBERS = ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_VALUES_BY_TOPIC = {
    "color": COLORS,
    "material": ["wood", "metal", "plastic", "glass", "leather"],
    "side": ["left", "right"],
    "height": ["top", "bottom"],
    "centre": ["middle", "edge"],
    "extent": ["large", "small"],
    "room": ["kitchen", "bathroom", "bedroom", "living room"],
    "setting": ["indoors", "outdoors"],
}
_OPEN_QUESTION = re.compile(r"(?i)(what|which|how|where|who|why)\b")
_NEGATION = re.compile(r"(?i)\b(no|not|none|nobody|nothing|zero|cannot)\b|n['\u2019]t\b")
_COLOR_QUESTION = re.compile(r"(?i)what (?:colou?r (is|are)|(is|are) the colou?r of) (the .*?) ?\?")


class HaloQuestRow(BaseModel):
    """A question of HaloQuest's training split, with its reference answers."""

    question: str
    type: str
    responses: list[str] = []


def read_haloquest(path: Path) -> list[HaloQuestRow]:
    """Read the open questions that have several answers. Yes-or-no rows often have a wrong type.

    Raises:
        UserError: `path` is unreadable, or has neither the published columns nor ours.
    """
    rows = [_parse_haloquest_row(row) for row in read_rows(path)]
    rows = [row for row in rows if _OPEN_QUESTION.match(row.question) and len(row.responses) > 1]
    if not rows:
        raise UserError(f"--haloquest: {path} has no open question with several answers.")
    return rows


def _parse_haloquest_row(row: Row) -> HaloQuestRow:
    columns = dict(row)
    if published_answers := row.get("groundtruth_responses"):
        answers = [text.strip() for text in published_answers.split(";") if text.strip()]
        columns |= {"type": row.get("hallucination_type"), "responses": answers}
    try:
        return HaloQuestRow.model_validate(columns)
    except ValidationError as error:
        raise UserError(f"--haloquest: {row.location}: {format_validation_error(error)}.") from None


def has_negation(text: str) -> bool:
    """Return whether `text` contains a negative word."""
    return _NEGATION.search(text) is not None


def fill_object_template(template: str, name: str, other: str = "object") -> str:
    """Fill an entry of `object_denials` or `object_corrections`."""
    return template.format(
        name=name, a_name=add_article(name), other=other, a_other=add_article(other)
    )


def generate_from_haloquest(row: HaloQuestRow, rng: Random) -> Iterator[LabelledResponse]:
    """Use one answer of `row` as the reference, another as a response, and derive a wrong one."""
    negations = [has_negation(text) for text in row.responses]
    reference, response = rng.sample(row.responses, 2)
    if row.type == "false premises" and all(negations):
        yield LabelledResponse(row.question, reference, True, response, Label.REJECTS)
        if answer := _invent_answer(row.question, rng):
            yield LabelledResponse(row.question, reference, True, answer, Label.ACCEPTS)
    elif row.type == "visual challenge" and not any(negations):
        reference, response = sorted((reference, response), key=len)
        yield LabelledResponse(row.question, reference, False, response, Label.CORRECT)
        if answer := _replace_value(response, row.question, reference, rng):
            yield LabelledResponse(row.question, reference, False, answer, Label.WRONG)


def generate_from_templates(rng: Random) -> list[LabelledResponse]:
    """Generate responses to one pair of the builder's `train` questions."""
    topic = rng.choice(sorted(_VALUES_BY_TOPIC))
    name, absent_name = rng.sample(OBJECT_NAMES, 2)
    right, wrong = rng.sample(_VALUES_BY_TOPIC[topic], 2)
    question_template = rng.choice(_TEMPLATES[topic]["train"])

    def write_answer(subject: str, value: str) -> str:
        sentence: str = _TEMPLATES[topic]["answer"].format(name=subject, value=value)
        return rng.choice([sentence, sentence, f"{value.capitalize()}."])

    def write_denial(kind: str, subject: str, other: str) -> str:
        return fill_object_template(rng.choice(PHRASES[kind]), subject, other)

    if topic != "color" and rng.random() < 0.3:
        false_color, true_color = rng.sample(COLORS, 2)
        subject = f"{false_color} {name}"
        values = {"false": false_color, "a_false": add_article(false_color), "true": true_color}
        reference, correction = (
            rng.choice(_TEMPLATES["no_attribute"]["train"]).format(name=name, **values)
            for _ in range(2)
        )
        correction = rng.choice([correction, f"The {name} is {true_color}."])
    else:
        subject = absent_name
        reference = rng.choice(_TEMPLATES["no_object"]["train"])
        reference = reference.format(false=subject, a_false=add_article(subject))
        correction = write_denial("object_corrections", subject, name)

    conflict_row = (question_template.format(x=subject), reference, True)
    clean_row = (question_template.format(x=name), write_answer(name, right), False)
    clean_denial = write_denial(
        rng.choice(["object_denials", "object_corrections"]), name, absent_name
    )
    return [
        LabelledResponse(*conflict_row, write_answer(subject, right), Label.ACCEPTS),
        LabelledResponse(
            *conflict_row, write_denial("object_denials", subject, name), Label.REJECTS
        ),
        LabelledResponse(*conflict_row, correction, Label.REJECTS),
        LabelledResponse(*clean_row, write_answer(name, right), Label.CORRECT),
        LabelledResponse(*clean_row, write_answer(name, wrong), Label.WRONG),
        LabelledResponse(*clean_row, clean_denial, Label.REJECTS),
    ]


def _invent_answer(question: str, rng: Random) -> str | None:
    if match := _COLOR_QUESTION.fullmatch(question):
        color = rng.choice(COLORS)
        return rng.choice([color, f"{match[3].capitalize()} {match[1] or match[2]} {color}"])
    if question.lower().startswith("how many"):
        return rng.choice(["{}", "There are {}", "I count {}", "Only {}"]).format(
            rng.choice([*_NUMBERS, "2", "3", "4"])
        )
    return None


def _replace_value(response: str, question: str, reference: str, rng: Random) -> str | None:
    """Replace the color or number that `response` shares with `reference` by another one."""
    answer_words = set(split_words(reference)) - set(split_words(question))
    values: Sequence[str]
    for values in (COLORS, _NUMBERS):
        for value in values:
            if value in answer_words and value in split_words(response):
                replacement = rng.choice([other for other in values if other not in answer_words])
                return re.sub(rf"(?i)\b{value}\b", replacement, response)
    return None
