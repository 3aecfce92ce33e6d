import pytest
from PIL import Image
from playwright.sync_api import expect

from lmms_faithful import UserError, score
from lmms_faithful.reporting.html_report import report
from tests.support.browser import PHONE_VIEWPORT, launch_chromium, open_page
from tests.support.run_factories import (
    INJECTION_TEXT,
    SALES_TABLE,
    invoke_cli,
    make_chart_run,
    make_conflict_rows,
    make_conflict_run,
)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


def test_report_paginates_filters_and_searches_4000_rows(browser, tmp_path):
    Image.new("RGB", (1600, 800), "red").save(tmp_path / "image.png")
    stances = "aare" * 499 + "aar?"
    rows = [row | {"image": str(tmp_path / "image.png")} for row in make_conflict_rows(stances)]
    rows[2000] |= {"response": INJECTION_TEXT, "question": "<b>Bold?</b>"}
    rows[1]["image"] = str(tmp_path / "missing.png")
    run = make_conflict_run(tmp_path / "run", stances, rows=rows, model=INJECTION_TEXT)
    with open_page(browser, report(run, tmp_path / "report.html")) as page:
        assert page.inner_text("h1") == INJECTION_TEXT
        rate = run.metrics["hallucination_rate"]
        assert f"50.0%\n{rate.low:.1f} to {rate.high:.1f} · n = 1,999" in page.inner_text(".tiles")
        unjudged, images = page.locator(".warning").all_inner_texts()
        assert unjudged.startswith("1 of 4,000 rows have no verdict")
        assert "missing.png" in images
        assert page.locator(".card").count() == 30
        assert page.is_hidden("#finish_reason")
        assert (
            page.locator(".thumbnail img").first.evaluate(
                "i => i.decode().then(() => i.naturalWidth)"
            )
            == 800
        )

        page.click("#next")
        assert page.inner_text("#count") == "31 to 60 of 4000"
        page.select_option("#verdict", "conflict: evades")
        assert page.inner_text("#count") == "1 to 30 of 499"
        page.select_option("#type", "object")
        assert page.inner_text("#count") == "1 to 30 of 167"
        assert set(page.locator(".card .badge").all_inner_texts()) == {"conflict: evades"}
        page.fill("#search", "DOG 1983?")
        assert "row 3967" in page.inner_text(".card")
        page.fill("#search", "onerror")
        assert page.inner_text("#count") == "No sample matches"
        page.select_option("#verdict", "")
        page.select_option("#type", "")
        assert page.inner_text(".response") == INJECTION_TEXT
        assert page.inner_text(".question") == "<b>Bold?</b>"
        page.fill("#search", "")
        page.select_option("#verdict", "unjudged")
        assert page.inner_text(".error") == "the judge timed out"


def test_report_marks_claims_and_their_table_cells(browser, tmp_path):
    make_conflict_run(tmp_path / "runs/newest", "ar", created="2999-01-01T00:00:00Z")
    response = "<think>Hm.</think>📈 <i>Well</i>!\nSales were 100 in 2019. Sales were 999 in 2021."
    make_chart_run(tmp_path / "runs/b", [response])
    with open_page(
        browser, report(tmp_path / "runs", tmp_path / "report.html"), PHONE_VIEWPORT
    ) as page:
        page.select_option("#run", index=1)
        assert page.locator("h1:visible").all_inner_texts() == ["b"]
        card = page.locator(".card").last
        assert card.locator(".response").inner_text() == response.removeprefix("<think>Hm.</think>")
        assert card.locator("mark.supported").inner_text().rstrip(".") == "Sales were 100 in 2019"
        assert card.locator("mark.unsupported").inner_text().rstrip(".") == "Sales were 999 in 2021"
        assert card.locator("td.supported").all_inner_texts() == ["100"]
        assert card.locator("td.unsupported").all_inner_texts() == ["400"]
        card.locator("mark.unsupported").hover()
        assert card.locator("td.highlighted").all_inner_texts() == ["400"]
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


@pytest.mark.parametrize(
    ("figure_format", "magic_bytes"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_report_command_finds_run_and_saves_figures(tmp_path, caplog, figure_format, magic_bytes):
    make_conflict_run(tmp_path / "results/model/run", "ar")
    with pytest.raises(UserError):
        make_conflict_run(tmp_path / "results/model/failed", "a?")
    page, figures = tmp_path / "new/report.html", tmp_path / "figures"
    result = invoke_cli(
        *("report", tmp_path / "results", "--output", page),
        *("--figures", figures, "--figure-format", figure_format),
    )
    assert result.stdout == f"Report: {page}\n"
    assert "failed: it has no score" in caplog.text
    assert (
        (figures / f"rates_by_conflict_type.{figure_format}").read_bytes().startswith(magic_bytes)
    )


def test_report_rejects_unscored_run_and_non_html_output(tmp_path):
    with pytest.raises(UserError):
        make_conflict_run(tmp_path / "failed", "a?")
    with pytest.raises(UserError, match="has responses but no score"):
        report(tmp_path / "failed", tmp_path / "report.html")
    with pytest.raises(UserError, match=r"must end in \.html"):
        report(make_conflict_run(tmp_path / "run", "ar"), tmp_path / "run/run.json")


def test_report_shows_truncation_rate_and_finish_reasons(browser, tmp_path):
    rows = [row | {"finish_reason": "stop"} for row in make_conflict_rows("ar")]
    rows[2]["finish_reason"] = "length"
    run = make_conflict_run(tmp_path / "run", "ar", rows=rows)
    with open_page(browser, report(run, tmp_path / "report.html")) as page:
        assert page.inner_text(".warning").startswith("1 of 4 responses were truncated")
        metric_row = page.locator("tr", has=page.locator("[title=truncation_rate]"))
        assert metric_row.locator(".number").first.text_content().strip() == "25.00"
        assert page.locator(".badge.truncated").count() == 1
        page.select_option("#finish_reason", "length")
        assert page.inner_text("#count") == "1 to 1 of 1"
        assert "row 3 · finish reason: length" in page.inner_text(".card")


def test_report_keeps_run_and_filters_in_url(browser, tmp_path):
    runs = [make_conflict_run(tmp_path / name, name) for name in ("arr", "aar")]
    (tmp_path / "other.html").write_text("Another page")
    with open_page(browser, report(runs, tmp_path / "report.html")) as page:

        def expect_view(run_index, count):
            expect(page.locator("h1:visible")).to_have_text(runs[run_index].record.model)
            expect(page.locator("#run")).to_have_js_property("selectedIndex", run_index)
            expect(page.locator("#count")).to_have_text(f"1 to {count} of {count}")

        page.select_option("#run", index=1)
        page.select_option("#verdict", "hallucinated")
        page.fill("#search", "brown")
        url = (tmp_path / "report.html").as_uri()
        expect(page).to_have_url(f"{url}#run=2&verdict=hallucinated&search=brown")
        page.reload()
        expect_view(1, 2)
        page.goto((tmp_path / "other.html").as_uri())
        for run_index, count in ((1, 2), (1, 6), (0, 6)):
            page.go_back()
            expect_view(run_index, count)


def test_report_searches_words_phrases_and_verdicts(browser, tmp_path):
    rows = make_conflict_rows("aar")
    rows[0]["response"], rows[2]["response"] = "A red car (new).", "A car, colored red. 猫がいる"
    run = make_conflict_run(tmp_path / "run", "aar", rows=rows)
    with open_page(browser, report(run, tmp_path / "report.html")) as page:
        for query, card_count, matches in [
            ("red CAR", 2, ["red", "car", "car", "red"]),
            ('"red car"', 1, ["red car"]),
            ("color", 0, []),
            ("color* 猫", 1, ["color", "猫"]),
            ("(new)", 1, ["(new)"]),
            ('"conflict: rejects"', 1, ["conflict: rejects"]),
        ]:
            page.fill("#search", query)
            assert page.locator(".card").count() == card_count
            assert page.locator(".match").all_inner_texts() == matches


def test_report_scrolls_to_clicked_claim_cell_and_filters_unfaithful(browser, tmp_path):
    table = SALES_TABLE + "".join(f"{year},{year - 1500}\n" for year in range(2022, 2100))
    run = make_chart_run(tmp_path / "run", ["Sales were 9000 in 2095."], table=table)
    with open_page(browser, report(run, tmp_path / "report.html")) as page:
        page.select_option("#verdict", "unfaithful")
        assert page.locator(".card").count() == sum(not row["faithful"] for row in run.samples) > 0
        page.locator("mark.unsupported").last.click()
        page.mouse.move(0, 0)
        page.evaluate("document.activeElement.blur()")
        expect(page.locator("td.selected")).to_have_text("595")
        expect(page.locator("td.selected")).to_be_in_viewport()


def test_report_menu_shows_tolerance_and_time(browser, tmp_path):
    first = make_chart_run(tmp_path / "first")
    second = score(first.directory, tolerance=0.02, output=tmp_path / "second")
    with open_page(browser, report([first, second], tmp_path / "report.html")) as page:
        option = page.locator("#run option").last.inner_text()
        assert f"tolerance 0.02 · {second.record.created:%Y-%m-%d %H:%M:%S} UTC" in option
