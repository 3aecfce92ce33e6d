"""Selection and decontamination of training rows, which happen before the model loads."""

import shutil

import pytest
from PIL import Image
from transformers import HfArgumentParser

from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.registry import find_task
from tests.support.training_runs import TRAINER_CLASSES, write_training_rows
from trainers.data.loading import load_training_data


def load_training_examples(data, trainer="sft", **flags):
    trainer_class = TRAINER_CLASSES[trainer]
    values = {"model_name_or_path": "absent", "output_dir": "absent", "use_cpu": True, **flags}
    return load_training_data(
        trainer_class.config_class(dataset_name=str(data), **values), trainer_class.dataset_format
    ).examples


def get_prompt_text(example):
    return example.messages[0]["content"][-1]["text"]


@pytest.mark.parametrize("trainer", TRAINER_CLASSES)
@pytest.mark.parametrize("name", ["mmmc_sample", "chart_faithfulness_sample"])
def test_task_name_loads_train_split_with_evaluation_prompt(name, trainer):
    task = find_task(name)
    assert task.load_rows("train").rows
    assert [*map(get_prompt_text, load_training_examples(name, trainer))] == [
        *map(task.render_prompt, task.load_rows("train").rows)
    ]


def test_custom_rows_use_detected_or_named_task_prompt(rows, tmp_path):
    assert get_prompt_text(load_training_examples(rows.parent)[0]) == "what color is the dog?"
    assert get_prompt_text(load_training_examples(rows, task="mmmc_pe")[0]).startswith(
        "Please check if the image"
    )
    write_jsonl(tmp_path / "charts.jsonl", [{**read_rows(rows)[0], "table": "a,b\nc,1"}])
    expected = find_task("chartqa_faithfulness").render_prompt(read_rows(rows)[0])
    assert get_prompt_text(load_training_examples(tmp_path / "charts.jsonl")[0]) == expected
    assert (
        get_prompt_text(load_training_examples(tmp_path / "charts.jsonl", task="none")[0])
        == "what color is the dog?"
    )


def test_clean_ratio_limits_clean_rows(rows, caplog):
    def count_clean_rows(**flags):
        return sum(
            not example.row.get("conflict_type")
            for example in load_training_examples(rows, **flags)
        )

    assert (count_clean_rows(), count_clean_rows(clean_ratio=0.5)) == (4, 2)
    assert not caplog.text
    assert count_clean_rows(clean_ratio=0) == 0
    assert "learns to refuse" in caplog.text


def test_max_samples_is_seeded_and_keeps_pairs(rows):
    subsets = [
        [example.images for example in load_training_examples(rows, max_samples=4, seed=seed)]
        for seed in (0, 0, 1)
    ]
    assert subsets[0] == subsets[1] != subsets[2]
    assert (len(subsets[0]), len(set(subsets[0]))) == (4, 2)


def test_dpo_prefers_answer_to_paired_answer(rows):
    conflict, paired = load_training_examples(rows, "dpo")[:2]
    assert conflict.responses == paired.responses[::-1] == ("There is no dog", "cat")


def test_truncated_image_error_names_row(tmp_path):
    data = write_training_rows(tmp_path)
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:-60])
    with pytest.raises(UserError, match=r"train\.jsonl, line 5: cannot read the image .*2\.png"):
        load_training_examples(data)


def test_misspelled_path_is_not_treated_as_hub_id():
    with pytest.raises(UserError, match="is not a file, a directory, a Hub id"):
        load_training_examples("data/trian.jsonl")


def test_split_named_test_is_rejected(rows, tmp_path):
    with pytest.raises(UserError, match="test split is not allowed"):
        load_training_examples("mmmc_sample", dataset_train_split="test")
    with pytest.raises(UserError, match="is a test split"):
        load_training_examples(shutil.copy(rows, tmp_path / "test.jsonl"))
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(UserError, match="is an evaluation run"):
        load_training_examples(tmp_path)


@pytest.mark.parametrize("name", ["mmmc_sample", "chart_faithfulness_sample"])
@pytest.mark.parametrize("as_chat", [False, True])
def test_copied_test_row_is_rejected_in_any_format(name, as_chat, rows, tmp_path):
    task = find_task(name)
    row = task.load_rows("test").rows[3]
    Image.open(row["image"]).save(tmp_path / "other.tiff")
    copy = {"image": "other.tiff", "question": row["question"].upper(), "answer": "Reworded."}
    if as_chat:
        copy = {
            "images": ["other.tiff"],
            "prompt": task.render_prompt(row),
            "completion": "Reworded.",
        }
    write_jsonl(tmp_path / "mine.jsonl", [*read_rows(rows), copy])
    with pytest.raises(UserError, match=f"line 9: the test split of {name} asks .* 1 of these 9"):
        load_training_examples(tmp_path / "mine.jsonl")


def test_benchmark_question_about_another_image_is_accepted(rows, tmp_path):
    row = find_task("mmmc_sample").load_rows("test").rows[0]
    custom_row = {
        "image": read_rows(rows)[0]["image"],
        "question": row["question"],
        "answer": "No.",
    }
    write_jsonl(tmp_path / "mine.jsonl", [custom_row])
    assert len(load_training_examples(tmp_path / "mine.jsonl")) == 1


def test_judged_samples_are_rejected_under_any_name(rows, tmp_path):
    verdicts = {"response": "Red.", "stance": "accepts", "correct": False, "quality": None}
    write_jsonl(tmp_path / "mine.jsonl", [{**read_rows(rows)[0], **verdicts, "reason": ""}])
    with pytest.raises(UserError, match="line 1: this is a judged sample"):
        load_training_examples(tmp_path / "mine.jsonl")


def test_published_train_split_drops_only_shared_rows(monkeypatch, tmp_path, caplog):
    data = write_training_rows(tmp_path)
    write_jsonl(tmp_path / "test.jsonl", read_rows(data)[:2])
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(tmp_path))
    assert len(load_training_examples("mmmc")) == 6
    assert "Dropped 2 rows" in caplog.text
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(data))  # one file serves as both splits
    with pytest.raises(UserError, match="8 of these 8"):
        load_training_examples("mmmc")


def test_clean_weight_scales_clean_rows_and_mean_is_one(rows):
    examples = load_training_examples(rows, clean_weight=3)
    weights = {(bool(example.row.get("conflict_type")), example.weight) for example in examples}
    assert weights == {(True, 0.5), (False, 1.5)}


def test_column_flag_can_be_repeated_and_maps_custom_rows(rows, tmp_path):
    image = read_rows(rows)[0]["image"]
    write_jsonl(tmp_path / "mine.jsonl", [{"image": image, "Q": "Why?", "gold": "Because."}])
    parser = HfArgumentParser(TRAINER_CLASSES["sft"].config_class)
    column = parser.parse_args(["--column", "question=Q", "--column", "answer=gold"]).column
    [example] = load_training_examples(tmp_path / "mine.jsonl", column=column)
    assert (get_prompt_text(example), example.row["answer"]) == ("Why?", "Because.")
