"""A row can name any file, but only images and tables are read from it."""

import os

import pytest

from faithful_core.files import write_jsonl
from judges.settings import read_settings
from lmms_eval_tasks.data.readers import convert_records_to_rows
from lmms_eval_tasks.data.row import check_images
from lmms_eval_tasks.evaluation import hash_row_images
from lmms_faithful import UserError, report, score, submit
from lmms_faithful.datasets.charts.builder import build_charts
from lmms_faithful.datasets.charts.explanation_sources import ChartRecipe
from tests.support.run_factories import SALES_TABLE

SECRET = "private-words"


@pytest.mark.parametrize(
    "columns",
    [
        {"image": "keys.png"},
        {"image": "keys.png", "table": SALES_TABLE},
        {"table": "keys.env"},
        {"evidence": "keys.json"},
        {"evidence": "keys.env"},
    ],
)
def test_commands_do_not_leak_content_of_other_file_types(server, tmp_path, columns):
    for name in ("keys.png", "keys.env"):
        (tmp_path / name).write_text(f"Name,Value\n{SECRET},1\nother,2\n")
    (tmp_path / "keys.json").write_text(f'{{"title": ["{SECRET}"], "key": "{SECRET}"}}')
    row = {"question": "Top?", "answer": "400", "response": "Sales were 400 in 2021.\nAnswer: 400"}
    write_jsonl(rows := tmp_path / "rows.jsonl", [row | columns])
    output_directory, local_settings = tmp_path / "out", read_settings(judge="local")

    messages = []
    for command in [
        lambda: score(
            rows, task="chart_faithfulness", output=output_directory / "run", judge="local"
        ),
        lambda: score(rows, task="chart_faithfulness", output=output_directory / "by-llm"),
        lambda: report(output_directory / "run", output_directory / "report.html"),
        lambda: submit(output_directory / "run", output_directory / "submission"),
        lambda: build_charts(
            ChartRecipe(source=str(rows)), output_directory / "built", local_settings
        ),
    ]:
        try:
            command()
        except UserError as error:
            messages.append(str(error))
    output_contents = [path.read_bytes() for path in output_directory.rglob("*") if path.is_file()]
    assert messages
    assert SECRET not in str([messages, output_contents, server.calls])
    assert "base64," not in str(server.calls)


@pytest.mark.parametrize("read", [check_images, hash_row_images])
def test_image_readers_reject_named_pipe(tmp_path, read):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(UserError, match=r"row 1: .*a\.png"):
        read(convert_records_to_rows([{"image": str(tmp_path / "a.png")}]))
