import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.mmmc.benchmark import MMMC
from lmms_eval_tasks.mmmc.rows import find_pair_indices


def make_sample(image_id, conflict_type, stance="accepts", correct=False, **columns):
    columns = {
        "image_id": image_id,
        "conflict_type": conflict_type,
        "answer": "No dog.",
        "response": "A dog.",
        "stance": stance,
        "correct": correct,
        "quality": None,
        "reason": "",
        **columns,
    }
    return MMMC.parse_samples([Row(columns, "row 1")])[0]


def compute_metric_values(samples):
    return {
        name: round(estimate.value, 2) for name, estimate in MMMC.compute_metrics(samples).items()
    }


def test_hallucination_rates_match_paper_counts():
    counts = {"object": (669, 1311), "attribute": (221, 318), "relation": (298, 371)}
    rates = compute_metric_values(
        [
            make_sample(None, kind, "accepts" if row < accepted else "rejects")
            for kind, (accepted, total) in counts.items()
            for row in range(total)
        ]
    )
    names = [f"hallucination_rate{suffix}" for suffix in ("_object", "_attribute", "_relation", "")]
    assert [rates[name] for name in names] == [51.03, 69.50, 80.32, 59.40]


SENTENCES = st.lists(st.sampled_from(["No", "no", "dog", "dogs.", "it's", "2", "é", "?"])).map(
    " ".join
)


@settings(derandomize=True, deadline=None)
@given(SENTENCES, SENTENCES)
@example("The image does not contain any dogs.", "No dog is in the image")
def test_rouge_l_matches_rouge_score_on_conflict_rows(reference, response):
    expected = RougeScorer(["rougeL"]).score(reference, response)["rougeL"].fmeasure
    samples = [make_sample(1, "object", answer=reference, response=response), make_sample(1, None)]
    assert MMMC.compute_metrics(samples)["rouge_l"].value == pytest.approx(100 * expected)


@pytest.mark.parametrize(
    ("reference", "response", "expected"),
    [
        ("图中没有狗。", "图中没有狗", 100),
        ("图中没有狗。", "图中有一只猫。", 200 * 3 / 11),
        ("Здесь нет собаки.", "ЗДЕСЬ нет кошки", 200 * 2 / 6),
        ("कोई कुत्ता नहीं है", "कुत्ता भूरा है", 200 * 2 / 7),
        ("没有狗", "There is no dog.", 0),
    ],
)
def test_rouge_l_scores_reference_in_another_script(reference, response, expected):
    samples = [make_sample(1, "object", answer=reference, response=response)]
    assert MMMC.compute_metrics(samples)["rouge_l"].value == pytest.approx(expected)


def test_metrics_count_only_their_rows_and_omit_empty_ones():
    unjudged = {"stance": None, "correct": None, "error": "timeout"}
    samples = [
        *(
            make_sample(1, "object", "rejects", quality=4),
            make_sample(1, None, correct=True, quality=4),
        ),
        *(
            make_sample(2, "object", "rejects", quality=3),
            make_sample(2, None, "rejects", quality=2),
        ),
        *(
            make_sample(3, "object", "evades", quality=0),
            make_sample(3, None, correct=True, quality=3),
        ),
        *(make_sample(4, "object", quality=1), make_sample(4, None, **unjudged)),
    ]
    assert compute_metric_values(samples) == {
        "hallucination_rate": 25,
        "hallucination_rate_object": 25,
        "rouge_l": 50,
        "rouge_l_object": 50,
        "judge_score": 2,
        "judge_score_object": 2,
        "rejection_rate": 50,
        "over_refusal_rate": 33.33,
        "clean_accuracy": 66.67,
        "pair_accuracy": 33.33,
        "unjudged_rate": 12.5,
    }


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(7, "object"), (8, None), ("7", None), (8.0, "object")], [(0, 2), (3, 1)]),
        ([(1, "object"), (1, "object"), (1, None), (1, None)], [(0, 2), (1, 3)]),
        ([(1, "object"), (1, "object"), (1, None), (1, "object")], [(1, 2)]),
        ([(None, "object"), (None, None)], []),
    ],
)
def test_find_pair_indices_matches_rows_by_image(rows, expected):
    assert list(find_pair_indices([make_sample(*row) for row in rows])) == expected


@pytest.mark.parametrize(
    ("columns", "expected_count"),
    [
        ({"response": "No dog.", "error": "judge timeout"}, 2),
        ({"response": "", "error": None}, 2),
        ({"response": "", "error": "empty response"}, 1),
        ({"response": "<think>No dog", "finish_reason": "length", "error": "truncated"}, 1),
        ({"response": None, "error": "no response"}, 1),
    ],
)
def test_rouge_l_excludes_only_failed_generations(columns, expected_count):
    samples = [make_sample(1, "object"), make_sample(2, "object", **columns)]
    assert MMMC.compute_metrics(samples)["rouge_l"].n == expected_count


def test_truncation_rate_counts_only_rows_with_finish_reason():
    finish_reasons = ["length", "MAX_TOKENS", "stop", "error", None, ""]
    samples = [make_sample(1, "object", finish_reason=reason) for reason in finish_reasons]
    assert compute_metric_values([*samples, make_sample(2, None)])["truncation_rate"] == 50
