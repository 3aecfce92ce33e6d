import csv
import io
import json
import tracemalloc

import openpyxl
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from faithful_core.errors import UserError
from faithful_core.images import open_image
from lmms_eval_tasks.data.readers import convert_records_to_rows, read_rows

ROWS = [
    {"question": "Où est le chien, là; ici?", "response": 'He said "no".\nTwice.', "Custom": "1"},
    {"question": "猫は何匹?", "response": "", "Custom": "2"},
]


def format_csv(rows, separator=",", line_end="\n"):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=separator, lineterminator=line_end)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("a.JSON", json.dumps(ROWS, indent=2)),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.csv", format_csv(ROWS)),
        ("a.csv", "\ufeffsep=;\r\n" + format_csv(ROWS, ";", "\r\n") + ";;\r\n"),
        ("a.csv", "Results, March\n\n" + format_csv(ROWS).replace("question,", " Question ,")),
        ("a.tsv", format_csv(ROWS, "\t")),
        ("a.txt", format_csv(ROWS, "\t", "\r\n")),
        ("a.jsonl", "\r".join(map(json.dumps, ROWS))),
        ("a.csv", "Title,Run 3\n" + format_csv(ROWS)),
        ("a.csv", "".join("\ufeff" + format_csv([row]) for row in ROWS)),
    ],
)
def test_read_rows_accepts_common_file_variants(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_rows(tmp_path / name) == ROWS


def test_read_rows_reads_parquet(tmp_path):
    pandas.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet") == ROWS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('ab,;\t"\n\u2028é'), min_size=1, max_size=8), st.sampled_from([",", ";", "\t"])
)
def test_read_rows_round_trips_any_text_with_any_separator(tmp_path, texts, separator):
    rows = [{"question": "q", "response": text} for text in texts]
    (tmp_path / "a.csv").write_bytes(format_csv(rows, separator).encode())
    assert read_rows(tmp_path / "a.csv") == rows


@pytest.mark.parametrize("inner", ",;\t")
@pytest.mark.parametrize("outer", ",;\t")
def test_read_rows_ignores_separators_in_embedded_table(tmp_path, outer, inner):
    rows = [{"table": f"a{inner}1{inner}2\n" * 80, "response": "x"}] * 2
    (tmp_path / "a.csv").write_text(format_csv(rows, outer))
    assert read_rows(tmp_path / "a.csv") == rows


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("cells", "expected_cells"),
    [
        (["1\xa0048,2", "1.200", "1,125", "A, B"], ["1048.2", "1200", "1.125", "A, B"]),
        (["48.2", "1,200", "1,2"], ["48.2", "1,200", "1,2"]),
        (["2019,2020", "3"], ["2019,2020", "3"]),
        (["48,2", "3"], ["48.2", "3"]),
    ],
)
def test_read_rows_converts_decimal_commas_in_answers(tmp_path, separator, cells, expected_cells):
    rows = [{"answer": cell, "response": "It is 1,5 or 2.5", "custom": "1,5"} for cell in cells]
    (tmp_path / "a.csv").write_text(format_csv(rows, separator))
    expected = [row | {"answer": cell} for row, cell in zip(rows, expected_cells, strict=True)]
    assert read_rows(tmp_path / "a.csv") == expected


def test_read_rows_converts_decimal_commas_in_weights_and_numeric_responses(tmp_path):
    (tmp_path / "a.csv").write_text("Weight;Response\n0,5;48,2\n2;1.125\n")
    assert [[*row.values()] for row in read_rows(tmp_path / "a.csv")] == [
        ["0.5", "48.2"],
        ["2", "1.125"],
    ]


def test_read_rows_reads_multiline_object_as_one_row(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(ROWS[0], indent=2))
    assert read_rows(tmp_path / "a.json") == ROWS[:1]


def test_convert_records_keeps_missing_values_and_images():
    frame = pandas.DataFrame([{"image_id": 7, "image": "a.png", 0: "x"}, {0: "y"}])
    assert convert_records_to_rows(frame.to_dict("records"))[1] == {
        "image_id": None,
        "image": None,
        "0": "y",
    }
    [row] = convert_records_to_rows([{"image": Image.new("CMYK", (2, 2), (0, 255, 255, 0))}])
    assert open_image(row["image"]).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", b'{"'), ("a.csv", b"response\n"), ("a.json", b"[")]
)
def test_read_rows_rejects_oversized_file_before_loading(tmp_path, name, start):
    with (tmp_path / name).open("wb") as file:
        file.write(start)
        file.truncate(10**9)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=rf"{name}.* is over [\d,]+ bytes"):
            read_rows(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


def test_read_rows_resolves_paths_against_file_directory(tmp_path):
    rows = [{"image": "p\\a.png", "table": " t/a.csv "}, {"table": "a,b\n1,2"}]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert read_rows(tmp_path / "a.json") == [
        {"image": str(tmp_path / "p/a.png"), "table": str(tmp_path / "t/a.csv")},
        {"table": "a,b\n1,2"},
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"question": 1}\n\n{"question": \n', r"a\.jsonl, line 3: invalid JSON"),
        ("a.jsonl", b"[1]", "row 1: expected an object"),
        ("a.jsonl", b'{"answer": 1, "Answer": 2}', "line 1: there are two `answer` columns"),
        ("a.jsonl", b"\n", "no rows"),
        ("a.jsonl", b'{\n"answer": 1}\n{\n}', "line 3: .*one row per line"),
        pytest.param("a.json", b"[" * 10**5, "line 1: the JSON is nested too deeply", id="deep"),
        ("a.csv", b"question;answer\na;2\nb;1,125\n", "line 3: .*'1,125' .*thousands or decimals"),
        ("a.csv", b"question;answer\na;1.200\n", "line 2: .*'1.200' .*thousands or decimals"),
        ("a.csv", b"question,answer\nWhy,Red, and blue\n", "line 2: 3 cells, but the header has 2"),
        ("a.csv", b'question,answer\n"a\nb",c\n"d,e\nf,g\n', "line 4: a quoted cell"),
        ("a.jsonl", b'{"answer": 1}\n{"answer": "caf\xe9"}', "line 2: this is not UTF-8"),
        ("a.csv", b"question,answer\n\x81\x8d\x90,b\n", "is not UTF-8, UTF-16 or Windows-1252"),
        ("a.csv", b'answer\n"1,5"\n"2,5"\n"1,250"\n', "line 4: .*'1,250' .*thousands or decimals"),
        ("a.csv", b"question;answer\na;10,20\nb;1,250\n", "line 3: .*thousands or decimals"),
        ("a.json", b'{"a": [{"answer": 1}], "b": [{"answer": 2}]}', "'a' and 'b' are arrays"),
        ("a.csv", b"a,b\n1,2\n", "no header row"),
        ("a.parquet", b"PAR1", "corrupt"),
        ("a.xlsx", b"", "corrupt"),
        ("a.xls", b"", "unsupported file type"),
    ],
)
def test_read_rows_reports_location_of_invalid_input(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_rows(tmp_path / name)


@pytest.mark.parametrize("answers", [["10,20", "1,250"], ["10,25", "1,250"], ["10,20", "420"]])
def test_read_rows_does_not_take_list_for_decimal_comma(tmp_path, answers):
    rows = [{"question": "q", "answer": answer} for answer in answers]
    (tmp_path / "a.csv").write_text(format_csv(rows))
    assert read_rows(tmp_path / "a.csv") == rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
@pytest.mark.parametrize("text", ["It\u2019s green \u2013 café.", "5 €", "Größe", "±°µ§ ¿¡ ½¼"])
def test_read_rows_decodes_csv(tmp_path, encoding, text):
    rows = [{"question": "What is it?", "response": text}]
    (tmp_path / "a.csv").write_bytes(format_csv(rows).encode(encoding))
    assert read_rows(tmp_path / "a.csv") == rows


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.text(st.characters(exclude_categories=["C"]), min_size=1))
def test_read_rows_keeps_any_utf8_text(tmp_path, text):
    rows = [{"question": "q", "response": f"a{text}"}]
    (tmp_path / "a.csv").write_bytes(format_csv(rows).encode())
    assert read_rows(tmp_path / "a.csv") == rows


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table"])
def test_read_rows_reads_pandas_json(tmp_path, orient, indent):
    options = {"index": False} if orient == "table" else {}
    pandas.DataFrame(ROWS).to_json(tmp_path / "a.json", orient=orient, indent=indent, **options)
    assert read_rows(tmp_path / "a.json") == ROWS


@pytest.mark.parametrize(
    ("document", "expected_rows"),
    [
        ({"model": "x", "prompt": "Be brief.", "results": ROWS}, ROWS),
        (pandas.DataFrame(ROWS).to_dict("list"), ROWS),
        (
            {"answer": {"0": "a", "1": "b"}, "note": {"1": "x"}},
            [{"answer": "a", "note": None}, {"answer": "b", "note": "x"}],
        ),
        ({"response": "x", "claims": ROWS}, [{"response": "x", "claims": ROWS}]),
    ],
)
def test_read_rows_unwraps_json_object_unless_it_is_a_row(tmp_path, document, expected_rows):
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert read_rows(tmp_path / "a.json") == expected_rows


@pytest.mark.parametrize("name", ["a.arrow", "a.feather"])
def test_read_rows_reads_feather(tmp_path, name):
    pandas.DataFrame(ROWS).to_feather(tmp_path / name)
    assert read_rows(tmp_path / name) == ROWS


def test_read_rows_reads_displayed_values_of_xlsx_data_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Rows")
    for cells in (
        ["Run 3"],
        [],
        ["Question", "Answer", "Response"],
        ["猫?", 0.07],
        ["b", 7.0, "x"],
    ):
        sheet.append(cells)
    sheet["B4"].number_format = "0%"
    workbook.save(tmp_path / "a.xlsx")
    rows = read_rows(tmp_path / "a.xlsx")
    assert [list(row.values()) for row in rows] == [["猫?", "7%", ""], ["b", "7", "x"]]
    assert rows[0].location.endswith("a.xlsx, row 4")


def test_read_rows_maps_columns_before_converting_cells(tmp_path):
    (tmp_path / "a.csv").write_text("File;Gold;Answer\np/a.png;0,5;Half.\n")
    columns = {"image": "file", "answer": "Gold", "response": "Answer"}
    assert read_rows(tmp_path / "a.csv", columns) == [
        {"image": str(tmp_path / "p/a.png"), "answer": "0.5", "response": "Half."}
    ]
    assert read_rows(tmp_path / "a.csv", {"answer": "Gold"})[0]["input_answer"] == "Half."
    with pytest.raises(UserError, match=r"'x', 'y', which no row has\. Found: File, Gold, Answer"):
        read_rows(tmp_path / "a.csv", {"image": "x", "response": "y"})
