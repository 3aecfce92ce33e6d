import pytest

from faithful_core.errors import UserError
from faithful_core.hashing import hash_json
from judge_training.examples import build_training_examples
from judge_training.generation import HaloQuestRow, read_haloquest
from judge_training.responses import read_validation_responses
from judges.conflict.text import normalize_text

HALOQUEST = [
    HaloQuestRow(
        question="What color is the anvil?", type="false premises", responses=["No anvil", "None"]
    )
]


def test_training_examples_have_no_validation_question():
    questions = tuple({normalize_text(row.question) + " " for row in read_validation_responses()})
    assert len(questions) > 40
    examples = build_training_examples(HALOQUEST)
    assert len(examples) > 5000
    assert not any(example.query.hypothesis.startswith(questions) for example in examples)


def test_training_examples_are_those_of_built_in_adapter(test_data):
    haloquest = read_haloquest(test_data / "judge_sets/haloquest.train.jsonl")
    assert hash_json(build_training_examples(haloquest))[:16] == "3059938ce7c57266", (
        "Rebuild the adapter."
    )


def test_read_haloquest_parses_published_csv(tmp_path):
    path = tmp_path / "train.csv"
    path.write_text(
        ",image_name,url,image type,hallucination type,question,groundtruth responses,split\n"
        "0,a.png,u,real,false premises,What color is the anvil?,No anvil; None,train\n"
        "1,b.png,u,real,false premises,Is it an anvil?,Yes; It is,train\n"
    )
    assert read_haloquest(path) == HALOQUEST


def test_read_haloquest_names_row_with_missing_column(tmp_path):
    path = tmp_path / "train.jsonl"
    path.write_text('{"question": "Why?"}\n')
    with pytest.raises(UserError, match=r"--haloquest: .*train\.jsonl.*type"):
        read_haloquest(path)
