import pytest
from pydantic import ValidationError

from faithful_core.errors import UserError
from judges.charts.evidence import MAX_CELLS, Evidence
from judges.charts.table import read_table

CLEAN = "Country,2019,2020\nGermany,48.2,1200.5\nFrance,20,-\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "Country;2019;2020\nGermany;48,2;1.200,5\nFrance;20;-\n",
        'Country,2019,2020\nGermany,"48,2","1200,5"\nFrance,20,-\n',
        "\nCountry,2019,2020,\n,,,\nGermany, 48.2 ,1200.5,\nFrance,20,-,\n\n",
        f"```csv\n{CLEAN}```",
        "2019,2020,Country\n48.2,1200.5,Germany\n20,-,France",
        "Country,2019,2020,Remarks\nGermany,48.2,1200.5,revised\nFrance,20,-,",
        CLEAN + "Source: Eurostat\n* Forecast,,\n",
        ",Country,2019,2020\n0,Germany,48.2,1200.5\n1,France,20,-\n",
        ",Unnamed: 0,Country,2019,2020\n0,7,Germany,48.2,1200.5\n1,3,France,20,-\n",
        "Country | 2019 | 2020\nGermany | 48.2 | 1200.5\nFrance | 20 | -",
        "| Country | 2019 | 2020 |\n|:--|--:|:-:|\n| **Germany** | 48.2 | 1200.5 |\n"
        "| France | 20 | - |\n\nThat is all, for now.",
    ],
)
def test_read_table_normalizes_csv_dialects(text):
    assert read_table(text) == read_table(CLEAN)


@pytest.mark.parametrize("above", ["Car sales\n", "Car sales,,\n\n"])
def test_read_table_uses_line_above_header_as_title(above):
    assert read_table(above + CLEAN) == read_table(CLEAN, title="Car sales")


def test_read_table_parses_unit_row():
    evidence = read_table("Country,2019,2020\n,million,million\nPeru,1,2\nChad,3,4")
    assert (evidence.categories, evidence.unit) == (("Peru", "Chad"), "million")


@pytest.mark.parametrize(
    "text", ["Peru,Sales\nYear,Cars\n2018,1200\n2019,45.5", "Cars,Year\n1200,2018\n45.5,2019"]
)
def test_read_table_accepts_extra_heading_or_trailing_year_column(text):
    evidence = read_table(text)
    assert (evidence.categories, evidence.series[0].values) == (("2018", "2019"), ("1200", "45.5"))


@pytest.mark.parametrize(
    "text",
    [
        "Country,Year,Sales\nPeru,2019,1\nPeru,2020,2\nChad,2019,3",
        "Entity,Code,Year,Sales\nPeru,PER,2019,1\nPeru,PER,2020,2\nChad,,2019,3",
        ",Country,Year,Sales\n0,Peru,2019,1\n1,Peru,2020,2\n2,Chad,2019,3",
        "Country,Year,Sales,Unit\nPeru,2019,1,cars\nPeru,2020,2,cars\nChad,2019,3,cars",
        "Sales,Year,Code,Entity\n1,2019,PER,Peru\n2,2020,PER,Peru\n3,2019,TCD,Chad",
        "Country,Year,Sales\nPeru,2019.0,1\nPERU.,2020.0,2\nChad,2019.0,3",
        "Item,Country,Year,Sales\nCars,Peru,2019,1\nCars,Peru,2020,2\nCars,Chad,2019,3",
    ],
)
def test_read_table_reshapes_long_format(text):
    evidence = read_table(text)
    assert evidence.categories == ("Peru", "Chad")
    assert [(s.name, s.values) for s in evidence.series] == [
        ("2019", ("1", "3")),
        ("2020", ("2", "")),
    ]


def test_read_table_names_long_format_series_after_each_measure():
    evidence = read_table("Entity,Year,Cars,Vans\nPeru,2019,1,2\nPeru,2020,3,4\nChad,2019,5,6")
    assert [(series.name, series.values) for series in evidence.series] == [
        ("2019 Cars", ("1", "5")),
        ("2019 Vans", ("2", "6")),
        ("2020 Cars", ("3", "")),
        ("2020 Vans", ("4", "")),
    ]


def test_read_table_does_not_take_shared_year_for_series():
    evidence = read_table("Entity,Code,Year,Sales\nPeru,PER,2019,1\nChad,TCD,2019,3")
    assert [(series.name, series.values) for series in evidence.series] == [("Sales", ("1", "3"))]
    assert evidence.value_axis == "2019"


def test_read_table_keeps_unnamed_column_of_years():
    assert read_table(",Cars,Note\n2019,1,old\n2020,2,new").categories == ("2019", "2020")


def test_read_table_keeps_commas_and_escaped_pipes_in_markdown():
    evidence = read_table("## Sales\n| Item | Cost |\n|---|---|\n| A \\| B | 1,234.5 |\n| C | 7 |")
    assert (evidence.title, evidence.categories) == ("Sales", ("A | B", "C"))
    assert evidence.series[0].values == ("1,234.5", "7")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (("1.234", "980"), ("1234", "980")),
        (("12.500", "7"), ("12500", "7")),
        (("1.234", "0.980"), ("1.234", "0.980")),
        (("1.234", "9.8"), ("1.234", "9.8")),
        (("1.234", "9800"), ("1.234", "9800")),
    ],
)
def test_read_table_infers_meaning_of_point_in_tab_separated_cells(cells, expected):
    assert read_table("Land\tWert\nA\t{}\nB\t{}".format(*cells)).series[0].values == expected


@pytest.mark.parametrize("text", ["A,75\nB,60", "A,B\n75,60"])
def test_read_table_keeps_first_row_without_header(text):
    evidence = read_table(text)
    assert (evidence.categories, evidence.series[0].values) == (("A", "B"), ("75", "60"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header and a row"),
        ("just words", "needs a header and a row"),
        ("Name,City\nAda,Paris\nBo,Rome", "has no numeric cell"),
        ("Item,Cost\nA,5\nB,1,200\nC,7", "line 3 .* put quotes"),
        ("Item;Cost\nA;1,200\nB;3,400", "thousands or decimals"),
        ("Item;Cost\nA;980\nB;15.300", "line 3: .*'15.300' .*thousands or decimals"),
        ("Item\tCost\nA\t1.234\nB\t15.301", "'1.234' could stand for thousands or decimals"),
        ("Item,Cost\n" + "A,1\n" * (MAX_CELLS + 1), "too large"),
        ("x" * 1_000_001, "characters long"),
    ],
    ids=range(9),
)
def test_read_table_rejects_invalid_table_with_cause(text, message):
    with pytest.raises(UserError, match=message):
        read_table(text)


def test_evidence_round_trips_through_json():
    evidence = read_table(CLEAN, title="Ventes à l'étranger")
    assert Evidence.model_validate_json(evidence.model_dump_json()) == evidence


def test_evidence_accepts_json_numbers_and_nulls():
    text = '{"categories": [2019, 2020], "series": [{"values": [4.5, null]}]}'
    evidence = Evidence.model_validate_json(text)
    assert (evidence.categories, evidence.series[0].values) == (("2019", "2020"), ("4.5", ""))


def test_evidence_rejects_short_series():
    with pytest.raises(ValidationError, match="1 values for 2 categories"):
        Evidence(categories=["A", "B"], series=[{"values": ["1"]}])
