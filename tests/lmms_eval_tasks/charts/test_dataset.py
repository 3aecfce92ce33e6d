import io
import zipfile

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from faithful_core.errors import UserError
from judges.settings import read_settings
from lmms_eval_tasks.registry import find_task


def encode_png(shade):
    file = io.BytesIO()
    Image.new("L", (4, 4), shade).save(file, "PNG")
    return file.getvalue()


def write_split(directory, split, rows):
    (directory / "data").mkdir(exist_ok=True)
    path = directory / f"data/{split}-00000-of-00001.parquet"
    parquet.write_table(pyarrow.Table.from_pylist(rows), path)


@pytest.fixture
def chartqa(tmp_path, monkeypatch):
    """The Hub's layout. Chart 0 has no table, and chart 1 a corrupt one."""
    monkeypatch.setenv("FAITHFUL_CHARTQA_DATA", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "ChartQA Dataset.zip", "w") as archive:
        for split, size, base in (("test", 230, 100), ("train", 3, 500)):
            rows = [
                {"imgname": f"c{index}.png", "query": f"Q{index}?", "image": encode_png(index)}
                for index in range(size)
            ]
            write_split(tmp_path, split, [{**row, "label": "1", "type": "human"} for row in rows])
            for index in range(1, size):
                table = (
                    f"Country,Sales\r\nPeru,{base + index}\r\nChile,5\r\n" if index > 1 else "x\r\n"
                )
                archive.writestr(f"ChartQA Dataset/{split}/tables/c{index}.csv", table)
    return tmp_path


def get_peru_value(row):
    return row["evidence"]["series"][0]["values"][0]


@pytest.mark.parametrize("is_extracted", [False, True])
def test_chartqa_reads_tables_of_requested_split(chartqa, is_extracted):
    if is_extracted:
        with zipfile.ZipFile(chartqa / "ChartQA Dataset.zip") as archive:
            archive.extractall(chartqa)
        (chartqa / "ChartQA Dataset.zip").unlink()
    task = find_task("chartqa_faithfulness")
    test, train = (task.load_rows(name).rows[2] for name in ("test", "train"))
    assert (get_peru_value(test), get_peru_value(train), test["answer"], test["type"]) == (
        "102",
        "502",
        "1",
        "human",
    )
    assert task.render_prompt(test).startswith("Question: Q2?\n")


def test_corrupt_or_missing_table_fails_only_its_rows(chartqa):
    task = find_task("chartqa_faithfulness")
    rows, scorer = task.load_rows("test").rows, task.benchmark.create_scorer(read_settings())
    scorer.check(rows)
    missing, corrupt, valid = scorer.judge([row.with_columns(response="1") for row in rows[:3]])
    assert missing.to_columns() == {"error": "ChartQA has no table c0.csv"}
    assert "c1.csv is corrupt" in corrupt.error
    assert valid.verdict.correct


def test_chartqa_without_tables_requires_vision_judge(chartqa):
    (chartqa / "ChartQA Dataset.zip").unlink()
    task = find_task("chartqa_faithfulness")
    with pytest.raises(UserError, match="FAITHFUL_VISION_JUDGE"):
        task.benchmark.create_scorer(read_settings()).check(task.load_rows("test").rows)


def test_chartqa_reports_corrupt_archive(chartqa):
    (chartqa / "ChartQA Dataset.zip").write_bytes(b"PK half a download")
    with pytest.raises(UserError, match=r"ChartQA Dataset\.zip.*Download it again"):
        find_task("chartqa_faithfulness").load_rows("test")


def test_chartqa_200_is_fixed_and_keeps_row_order(chartqa):
    rows = find_task("chartqa_faithfulness_200").load_rows("test").rows
    numbers = [int(row["question"][1:-1]) for row in rows]
    assert (len(set(numbers)), sum(numbers)) == (200, 22683)
    assert numbers == sorted(numbers)


@pytest.mark.parametrize("name", ["chartqa", "chartqapro"])
def test_data_variable_replaces_public_dataset(test_data, monkeypatch, name):
    monkeypatch.setenv(f"FAITHFUL_{name.upper()}_DATA", str(test_data / "chartqa/questions.jsonl"))
    task = find_task(f"{name}_faithfulness")
    rows = task.load_rows("test").rows
    assert (len(rows), len({row["chart_hash"] for row in rows})) == (207, 100)
    assert task.render_prompt(rows[1]).startswith(
        "Question: What is the value of Slovenia in the graph?\n"
    )


def test_chartqapro_scores_last_turn_with_its_matching_rules(tmp_path, monkeypatch, server):
    def make_row(kind, questions, answers, years, paragraph=""):
        columns = {"Question": questions, "Answer": answers, "Year": years, "Question Type": kind}
        return {**columns, "Paragraph": paragraph, "image": encode_png(1)}

    rows = [
        make_row("Conversational", ["How many?", "And when?"], ["7", "2019"], ["NO", "Yes"]),
        make_row("Conversational", ["When?", "And then?"], ["2019", "2000"], ["YES", "NO"]),
        make_row("Factoid", ["Why?"], ["Unanswerable"], ["NO"], "Sales rose."),
        make_row("Multi Choice", ["Which? a) 4 b) 5"], ["B"], ["NO"]),
        make_row("Fact Checking", ["Peru leads."], ["True"], ["NO"]),
        make_row("Factoid", ["Which two?"], ["['Peru', 'Chile']"], ["NO"]),
    ]
    write_split(tmp_path, "test", rows)
    monkeypatch.setenv("FAITHFUL_CHARTQAPRO_DATA", str(tmp_path))
    evidence = {"categories": ["Peru"], "series": [{"values": ["4"]}]}
    server.script = lambda call: {"claims": []} if call.data else evidence
    task = find_task("chartqapro_faithfulness")
    rows = task.load_rows("test").rows
    conversation = "Earlier question: How many?\nIts answer: 7\nQuestion: And when?\n"
    assert task.render_prompt(rows[0]).startswith(conversation)
    assert "2019" not in task.render_prompt(rows[0])
    assert task.render_prompt(rows[2]).startswith(
        "Text published with the chart: Sales rose.\n\nQuestion"
    )
    answers = ["2018", "2010", "unanswerable", "(b) 5", "true", "[Peru, Mali]"]
    judgements = task.benchmark.create_scorer(read_settings()).judge(
        [
            row.with_columns(response=f"Answer: {answer}")
            for row, answer in zip(rows, answers, strict=True)
        ]
    )
    assert [judgement.verdict.answer_score for judgement in judgements] == [0, 1, 1, 1, 1, 0.5]


def test_chartqapro_rejects_train_split():
    with pytest.raises(UserError, match="no train split"):
        find_task("chartqapro_faithfulness").load_rows("train")
