import pytest
from pydantic import TypeAdapter

from judges.charts.checks import Check
from judges.charts.claims import Correction
from judges.charts.evidence import Evidence
from judges.charts.executor import run_checks
from judges.charts.table import read_table

SALES = read_table(
    "Country,2018,2019,2020*\nUnited States,70,75,90\nGermany,50,48.2,40\nFrance,10,20,nan"
)
COLORED_BARS = Evidence(
    chart_type="grouped bar",
    categories=["A", "B"],
    series=[
        {"name": "Men", "values": ["1", "2"], "color": "dark blue"},
        {"name": "Women", "values": ["30", "40"], "color": "red"},
    ],
)


def select_cells(*labels, **fields):
    return {"labels": labels, **fields}


def execute_check(kind, evidence=SALES, tolerance=0.15, **fields):
    check = TypeAdapter(Check).validate_python({"kind": kind, **fields})
    return run_checks([check], evidence, tolerance)


US_19, DE_19, FR_19 = (
    select_cells("US", "2019"),
    select_cells("Germany", "2019"),
    select_cells("France", "2019"),
)


@pytest.mark.parametrize(
    ("kind", "fields", "key", "true_value", "false_value"),
    [
        ("value", {"cells": DE_19}, "value", "55", "56"),
        ("value", {"cells": DE_19, "bound": "above"}, "value", "48", "49"),
        ("value", {"cells": select_cells("2019", pick="lowest")}, "value", "20", "75"),
        (
            "value",
            {"cells": select_cells("2019"), "bound": "below", "every": True},
            "value",
            "80",
            "70",
        ),
        ("comparison", {"left": US_19, "right": DE_19}, "bound", "above", "below"),
        ("rank", {"end": "highest", "among": select_cells("2019")}, "label", "USA", "Germany"),
        (
            "rank",
            {"end": "lowest", "rank": 2, "among": select_cells("2018")},
            "label",
            "Germany",
            "France",
        ),
        (
            "rank",
            {"end": "highest", "by": "rise", "among": select_cells("US")},
            "label",
            "2020",
            "2019",
        ),
        ("difference", {"operands": [FR_19, US_19]}, "value", "55", "30"),
        ("ratio", {"operands": [US_19, FR_19]}, "value", "15:4", "0.27"),
        ("change", {"operands": [select_cells("France", "2018"), FR_19]}, "value", "100%", "50%"),
        ("sum", {"operands": [select_cells("2018")]}, "value", "130", "170"),
        (
            "mean",
            {"operands": [select_cells("US", start="2018", end="2019")]},
            "value",
            "72.5",
            "90",
        ),
        ("median", {"operands": [select_cells("2018")]}, "value", "50", "30"),
        ("count", {"of": "categories"}, "count", 3, 4),
        (
            "count",
            {"cells": select_cells("2019"), "bound": "above", "threshold": "40"},
            "count",
            2,
            3,
        ),
        ("trend", {"cells": select_cells("Germany"), "steady": True}, "direction", "down", "up"),
        ("label", {}, "label", "U.S.", "Italy"),
        ("label", {}, "label", "2020", "2021"),
        ("label", {"value": "48.2"}, "label", "Germany", "France"),
        ("arithmetic", {"expression": r"\frac{75 + 20}{2}"}, "value", "47.5", "95"),
    ],
)
def test_run_checks_passes_and_fails_each_kind(kind, fields, key, true_value, false_value):
    assert execute_check(kind, **fields, **{key: true_value}).verdict == "supported"
    assert execute_check(kind, **fields, **{key: false_value}).verdict == "unsupported"


def test_run_checks_reports_reason_cell_and_correction():
    finding = execute_check("value", cells=DE_19, value="60")
    assert finding.reason == "says 60, the table has 48.2 for Germany, 2019"
    assert [(cell.row, cell.column, cell.value) for cell in finding.cells] == [(1, 1, "48.2")]
    assert finding.corrections == (Correction(wrong="60", right="48.2"),)


def test_rank_check_suggests_correct_label():
    finding = execute_check("rank", label="Germany", end="highest", among=select_cells("2019"))
    assert finding.corrections == (Correction(wrong="Germany", right="United States"),)


def test_value_check_accepts_rounding_at_zero_tolerance():
    assert execute_check("value", tolerance=0, cells=DE_19, value="48").verdict == "supported"
    assert execute_check("value", tolerance=0, cells=DE_19, value="49").verdict == "unsupported"


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("value", {"cells": select_cells("France", "2020"), "value": "30"}),
        ("sum", {"operands": [select_cells("2020")], "value": "130"}),
        ("rank", {"label": "US", "end": "highest", "among": select_cells("2020")}),
        ("value", {"cells": select_cells("the blue bar"), "value": "5"}),
        ("value", {"cells": select_cells("Germnay", "2019"), "value": "5"}),
        ("value", {"cells": DE_19, "value": "many"}),
        ("value", {"cells": select_cells(pick="highest", rank=-1), "value": "5"}),
        ("difference", {"operands": [select_cells("2018")], "value": "5"}),
        ("arithmetic", {"expression": "1 / 0", "value": "5"}),
        ("arithmetic", {"expression": "9 ^ 9 ^ 9", "value": "5"}),
        ("arithmetic", {"expression": "open('x')", "value": "5"}),
        ("color", {"label": "2019", "value": "blue"}),
    ],
)
def test_run_checks_is_uncertain_if_evidence_is_insufficient(kind, fields):
    assert execute_check(kind, **fields).verdict == "uncertain"


def test_rank_check_fails_on_known_cells_despite_missing_cell():
    assert (
        execute_check("rank", label="Germany", end="highest", among=select_cells("2020")).verdict
        == "unsupported"
    )


def test_sum_check_excludes_total_row():
    evidence = read_table("Item,Cost\nRent,60\nFood,40\nTotal,100")
    assert (
        execute_check("sum", evidence, operands=[select_cells()], value="100").verdict
        == "supported"
    )


def test_run_checks_uses_colors_and_chart_type_of_evidence():
    assert execute_check("color", COLORED_BARS, label="males", value="blue").verdict == "supported"
    assert (
        execute_check("color", COLORED_BARS, label="Women", value="blue").verdict == "unsupported"
    )
    assert (
        execute_check("value", COLORED_BARS, cells=select_cells("A", "red"), value="30").verdict
        == "supported"
    )
    assert execute_check("chart_type", COLORED_BARS, value="pie chart").verdict == "unsupported"
