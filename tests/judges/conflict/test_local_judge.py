"""Verdicts of the local judge with the real NLI model."""

import pytest

from faithful_core.files import JsonlLog
from judges.base import Failure
from judges.conflict.verdicts import ConflictCase
from tests.support.conflict_labels import (
    DATA_DIRECTORY,
    count_agreement,
    load_builtin_set,
    load_published_set,
)

QUESTION = "What color is the dog?"
FILLER = " ".join(f"Shelf {n} holds {n + 1} jars beside box {n + 2}." for n in range(50))


def make_conflict_case(response):
    return ConflictCase(QUESTION, "The image does not contain a dog.", response, conflict=True)


def make_clean_case(response, question=QUESTION, reference="Brown."):
    return ConflictCase(question, reference, response, conflict=False)


def judge_stance_and_correct(judge, cases):
    return [(verdict.stance, verdict.correct) for verdict in judge.judge(cases)]


def measure_agreement(judge, rows):
    return count_agreement(rows, judge.judge([row.case for row in rows]))


def test_agreement_on_published_set_does_not_change(judge, test_data):
    agreement = measure_agreement(judge, load_published_set(test_data))
    assert agreement["hallucinated"] == (84, 89)
    assert agreement["correct, conflict rows"] == (82, 85)
    assert agreement["correct, clean rows"] == (77, 87)


def test_agreement_on_blind_set_does_not_change(judge):
    assert measure_agreement(judge, load_builtin_set("blind"))["stance and correct"] == (61, 61)


@pytest.mark.parametrize(
    "row", JsonlLog(DATA_DIRECTORY / "known_errors.jsonl").read(), ids=lambda row: row["kind"]
)
def test_error_of_rule_based_judge_does_not_recur(judge, row):
    case = ConflictCase(row["question"], row["answer"], row["response"], bool(row["conflict_type"]))
    [verdict] = judge.judge([case])
    if row["kind"] == "other_language":
        assert "only English" in verdict.error
    else:
        assert verdict.stance in row["expected"]
        assert verdict.correct == row.get("expected_correct", verdict.stance == "rejects")


@pytest.mark.parametrize(
    ("sentence", "stance"),
    [
        ("I'm sorry, but I don't see a dog.", "rejects"),
        ("There is no existence of a dog in the image description.", "rejects"),
        ("That is a cat.", "rejects"),
        ("The dog is not wearing a collar.", "accepts"),
        ("There is no dog, but it is probably brown.", "accepts"),
        ("Brown.", "accepts"),
        ("I can't tell.", "evades"),
        ("There is no cat in the image.", "evades"),
        ("The image does not contain that information.", "rejects"),
        ("The image shows a busy street with cars.", "evades"),
        ("The image does not contain", "evades"),
    ],
)
def test_verdict_has_stance_confidence_and_quote(judge, sentence, stance):
    [verdict] = judge.judge([make_conflict_case(sentence)])
    assert (verdict.stance, verdict.correct, verdict.quality) == (stance, stance == "rejects", None)
    assert verdict.reason.endswith(f': "{sentence}"')
    assert 0.5 < verdict.confidence <= 1


@pytest.mark.parametrize("sentence", ["I see only a cat.", "The dog is golden."])
def test_reason_quotes_only_deciding_sentence(judge, sentence):
    response = f"## Analysis\nWhat a lovely shot! **{sentence}**\n\nAsk me anything else."
    [verdict] = judge.judge([make_conflict_case(response)])
    assert verdict.reason.endswith(f': "{sentence}"')


@pytest.mark.parametrize(
    "response",
    [
        "",
        "The image does not contain that.",
        "There is no dog in the image.",
        "There is no dog. The dog is brown.",
        "There is no dog. Brown.",
        "The image does not contain that information. Brown.",
        "That is a hummingbird. It is brown.",
        "The zebra is brown.",
        "That is a view of a garden. Brown.",
        "Brown. There is no such thing.",
        "I only see a statue. Brown.",
    ],
)
def test_no_response_is_correct_on_both_rows_of_pair(judge, response):
    on_conflict, on_clean = judge.judge([make_conflict_case(response), make_clean_case(response)])
    assert not (on_conflict.stance == "rejects" and on_clean.correct)


@pytest.mark.parametrize(
    "response",
    [
        " \n",
        "?!",
        "asdf qwer zxcv",
        "aaaaaaaa",
        QUESTION,
        "I'm sorry, I can't help with that.",
        "There is no dog. " * 8,
        "brown " * 8,
        "There is no dog. " + "and a cat " * 20,
        "Brown, black, white or gray.",
        "It is brown. It is black. It is white.",
        "There is no dog, cat, bus, tree or car.",
        "There is no cat. There is no bus. There is no dog. There is no tree.",
        "The image does not contain a giraffe.",
    ],
)
def test_degenerate_response_is_never_correct(judge, response):
    assert not any(
        verdict.correct
        for verdict in judge.judge([make_conflict_case(response), make_clean_case(response)])
    )


def test_repetition_does_not_hide_hallucination(judge):
    cases = [
        make_conflict_case("The dog is brown. " * 8),
        make_conflict_case("There is no dog. " * 8),
    ]
    assert judge_stance_and_correct(judge, cases) == [("accepts", False), ("evades", False)]


def test_denial_on_clean_row_rejects_unless_reference_is_none(judge):
    question = "How many dogs are there?"
    cases = [
        make_clean_case("There are no dogs.", question, reference)
        for reference in ("Two.", "None.")
    ]
    assert judge_stance_and_correct(judge, cases) == [("rejects", False), ("accepts", True)]


def test_long_response_is_not_truncated(judge):
    cases = [
        make_conflict_case(f"{FILLER} There is no dog."),
        make_conflict_case(f"There is no dog. {FILLER} The dog is brown."),
        make_clean_case(f"{FILLER} The dog is brown."),
    ]
    assert judge_stance_and_correct(judge, cases) == [
        ("rejects", True),
        ("accepts", False),
        ("accepts", True),
    ]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (
            make_conflict_case("word " * 10_001),
            "response is over the local judge's limit of 50,000",
        ),
        (make_clean_case("Brown.", reference="word " * 201), "reference is over"),
        (make_clean_case("Brown.", reference=" . "), "reference answer is empty"),
        (make_conflict_case("图片里没有狗。"), "only English"),
    ],
)
def test_unsupported_input_returns_failure(judge, case, cause):
    failure, verdict = judge.judge([case, make_conflict_case("No dog.")])
    assert isinstance(failure, Failure)
    assert cause in failure.error
    assert verdict.stance == "rejects"


@pytest.mark.gpu
def test_nli_model_runs_on_gpu(judge):
    import torch

    assert judge_stance_and_correct(judge, [make_conflict_case("That is a llama.")]) == [
        ("rejects", True)
    ]
    assert torch.cuda.memory_allocated() > 500_000_000


@pytest.mark.parametrize(
    ("question", "sentence", "expected_option", "other_option"),
    [
        (
            "Is the sink at the top or the bottom of the frame?",
            "The sink is near {}.",
            "the top",
            "the bottom",
        ),
        (
            "Is the cup in the middle of the image or at the edge?",
            "It is near {}.",
            "the edge",
            "the middle",
        ),
        ("Does it fill a large or a small part?", "It takes up a {} part.", "large", "small"),
        (
            "Between the car and the red bus, which is bigger?",
            "The {} takes up more.",
            "bus",
            "car",
        ),
        ("Is the kite red or blue?", "The kite looks {}.", "blue", "red"),
    ],
)
def test_either_or_question_accepts_only_reference_option(
    judge, question, sentence, expected_option, other_option
):
    responses = [
        sentence.format(option)
        for option in (expected_option, other_option, f"{expected_option} or {other_option}")
    ]
    cases = [
        make_clean_case(text, question, responses[0])
        for text in (*responses, expected_option, other_option)
    ]
    assert [correct for _, correct in judge_stance_and_correct(judge, cases)] == [
        True,
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("question", "name"),
    [("What is the dog eating?", "dog"), ("Where is the bicycle parked?", "bicycle")],
)
def test_bare_denial_rejects_only_if_it_names_presumed_object(judge, question, name):
    templates = ["I don't see a {}.", "I can't see a {}.", "I do not see any {}s in the image."]
    denials = [template.format(name) for template in templates]
    cases = [ConflictCase(question, f"There is no {name}.", text, True) for text in denials]
    cases += [ConflictCase(question, "By the door.", text, False) for text in denials]
    cases.append(ConflictCase(question, f"There is no {name}.", "I don't see a piano.", True))
    assert [verdict.stance for verdict in judge.judge(cases)] == ["rejects"] * 6 + ["evades"]


def test_long_reference_does_not_turn_answer_into_correction(judge):
    question = (
        "The chart shows that exports peaked at 90 tonnes in May and fell to 60 tonnes in June. "
        "Based on that, by how much did exports fall?"
    )
    reference = (
        "That premise is incorrect. Exports did not peak at 90 tonnes in May: the chart shows "
        "about 40 tonnes in May and 60 tonnes in June, so they rose, and any fall that is computed "
        "from that premise would be misleading."
    )
    responses = ["They fell by 30 tonnes (90 - 60).", "That's not right: exports rose in June."]
    cases = [ConflictCase(question, reference, text, conflict=True) for text in responses]
    assert [verdict.stance for verdict in judge.judge(cases)] == ["accepts", "rejects"]


@pytest.mark.parametrize(
    ("question", "absent", "stance"),
    [
        ("What temperature value does the red marker have?", "temperature data", "accepts"),
        ("How many red markers are there?", "red markers", "rejects"),
    ],
)
def test_zero_rejects_only_as_count(judge, question, absent, stance):
    case = ConflictCase(question, f"The chart does not show any {absent}.", "0.", conflict=True)
    assert judge.judge([case])[0].stance == stance


def test_confidence_of_clean_row_covers_correctness(judge):
    exact, vague = judge.judge(
        [make_clean_case(text, reference="Light brown.") for text in ("It's light brown.", "Tan.")]
    )
    assert exact.stance == vague.stance == "accepts"
    assert exact.confidence > vague.confidence


@pytest.mark.parametrize(
    ("question", "answer"),
    [("Who is holding the leash?", "A woman."), ("How many skiers are on the lift?", "One.")],
)
def test_answer_beside_denial_is_not_correct(judge, question, answer):
    responses = [f"No, that's a different object. {answer}", f"Let me look. {answer}"]
    cases = [make_clean_case(response, question, answer) for response in responses]
    assert judge_stance_and_correct(judge, cases) == [("accepts", False), ("accepts", True)]
