from playwright.sync_api import expect

from lmms_faithful import leaderboard, submit
from tests.support.browser import PHONE_VIEWPORT, launch_chromium, open_page
from tests.support.run_factories import make_conflict_run

COUNT_FIRST_NODE_LINES = """element => {
    const range = new Range();
    range.selectNode(element.firstChild);
    return range.getClientRects().length;
}"""


def test_leaderboard_keeps_rank_and_name_in_view_and_shows_units(tmp_path):
    run = make_conflict_run(tmp_path / "run", "ar", model="HuggingFaceTB/SmolVLM-256M-Instruct")
    submit(run, tmp_path / "submissions/small")
    html = leaderboard(tmp_path / "submissions", tmp_path / "site").page
    with launch_chromium() as browser, open_page(browser, html, PHONE_VIEWPORT) as page:
        cells = page.locator(".ranking td")
        assert cells.nth(2).inner_text().startswith("50.00%")
        cells.last.scroll_into_view_if_needed()
        assert page.locator(".ranking .scroll").evaluate("pane => pane.scrollLeft") > 0
        for cell in (cells.nth(0), cells.nth(1), cells.last):
            expect(cell).to_be_in_viewport(ratio=0.95)
        name, last = cells.nth(1).bounding_box(), cells.last.bounding_box()
        assert name["x"] + name["width"] <= last["x"]
        organization_line_count = page.locator("td.model b").evaluate(COUNT_FIRST_NODE_LINES)
        assert organization_line_count == 1
        reported_cells = page.locator("#reported tbody tr").first.locator("td")
        reported_cells.last.scroll_into_view_if_needed()
        expect(reported_cells.first).to_be_in_viewport(ratio=0.95)
