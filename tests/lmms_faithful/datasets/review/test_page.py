import pytest
from PIL import Image
from playwright.sync_api import expect

from faithful_core.errors import UserError
from lmms_faithful.datasets.review.page import (
    MAX_ITEMS,
    Review,
    ReviewChoice,
    ReviewField,
    ReviewItem,
    read_decisions,
    write_review_page,
)
from tests.support.browser import PHONE_VIEWPORT, download_decisions, launch_chromium, open_page

CHOICES = [
    ReviewChoice("keep", "k"),
    ReviewChoice("fix", "f", edits=True),
    ReviewChoice("drop", "d", discards=True),
]
MARKUP = '</script><script>alert(1)</script><img src=x onerror="alert(2)"> {{ 7 * 7 }} &amp;'


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def html(tmp_path):
    Image.new("RGB", (2000, 1000), "red").save(tmp_path / "red.png")
    items = [
        ReviewItem(
            "a",
            [ReviewField(MARKUP, MARKUP), ReviewField("Answer", MARKUP, "answer")],
            tmp_path / "red.png",
        ),
        ReviewItem("b", [ReviewField("Answer", "Two.", "answer")], tmp_path / "red.png"),
        ReviewItem("c", [ReviewField("Answer", "x" * 500, "answer")], choices=["fix", "drop"]),
    ]
    write_review_page(Review(MARKUP, MARKUP, CHOICES, items), tmp_path / "review.html")
    return tmp_path / "review.html"


def save_and_read_decisions(page, directory):
    decisions = read_decisions(
        download_decisions(page, directory / "saved.jsonl"), CHOICES, ["answer"]
    )
    return {item: (decision.choice, decision.edits) for item, decision in decisions.items()}


def test_review_page_keeps_decisions_and_edits_after_reload(browser, html, tmp_path):
    with open_page(browser, html) as page:
        page.keyboard.type("kf")
        page.keyboard.press("Control+a")
        page.keyboard.type("dark")  # contains the shortcut keys of two choices
        page.reload()
        expect(page.locator("#position")).to_have_text("3 / 3")
        page.keyboard.type("dk")  # this item does not offer "keep"
        assert save_and_read_decisions(page, tmp_path) == {
            "a": ("keep", {}),
            "b": ("fix", {"answer": "dark"}),
            "c": ("drop", {}),
        }


def test_review_page_clears_decision_and_ignores_key_repeat(browser, html, tmp_path):
    with open_page(browser, html) as page:
        for _ in range(3):
            page.keyboard.down("d")
        page.keyboard.up("d")
        for key in ("k", "ArrowLeft", "Delete"):
            page.keyboard.press(key)
        assert save_and_read_decisions(page, tmp_path) == {"a": ("drop", {})}


def test_review_page_loads_saved_decisions(browser, html, tmp_path):
    (tmp_path / "old.jsonl").write_text(
        '{"id": "b", "choice": "fix", "answer": "Six."}\n{"id": "z", "choice": "keep"}\n'
    )
    with open_page(browser, html) as page:
        page.locator("#file").set_input_files(tmp_path / "old.jsonl")
        expect(page.locator("#notice")).to_contain_text("1 of the 2 decisions")
        assert save_and_read_decisions(page, tmp_path) == {"b": ("fix", {"answer": "Six."})}


def test_review_page_escapes_markup_and_fits_phone_viewport(browser, html):
    with open_page(browser, html, PHONE_VIEWPORT) as page:
        for selector in ("h1", ".instructions", ".label >> nth=0", "span.text"):
            expect(page.locator(selector)).to_have_text(MARKUP)
        expect(page.locator("textarea")).to_have_value(MARKUP)
        expect(page.locator("img")).to_have_js_property("naturalWidth", 1024)
        for _ in range(2):
            page.get_by_role("button", name="keep").click()
        expect(page.locator("img")).to_be_hidden()
        expect(page.locator("#choices button:visible")).to_have_count(2)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


def test_write_review_page_rejects_too_many_items(tmp_path):
    items = [ReviewItem(str(number), []) for number in range(MAX_ITEMS + 1)]
    with pytest.raises(UserError, match="got 2,001"):
        write_review_page(Review("", "", CHOICES, items), tmp_path / "review.html")


def test_review_page_leaves_unchanged_fix_undecided(browser, html, tmp_path):
    with open_page(browser, html) as page:
        for key in ("f", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#notice")).to_contain_text("still undecided")
        page.keyboard.press("d")
        assert save_and_read_decisions(page, tmp_path) == {"a": ("drop", {})}


def test_review_page_counts_edited_item_as_fixed(browser, html, tmp_path):
    with open_page(browser, html) as page:
        for choice in ("keep", "drop"):
            page.locator("textarea").fill("Six.")
            page.get_by_role("button", name=choice).click()
        assert save_and_read_decisions(page, tmp_path) == {
            "a": ("fix", {"answer": "Six."}),
            "b": ("drop", {"answer": "Six."}),
        }


@pytest.mark.parametrize("gesture", ["double click", "held Enter"])
def test_review_page_decides_one_item_per_gesture(browser, html, tmp_path, gesture):
    with open_page(browser, html) as page:
        button = page.get_by_role("button", name="drop")
        if gesture == "double click":
            button.dblclick()
        else:
            button.focus()
            for _ in range(3):
                page.keyboard.down("Enter")
            page.keyboard.up("Enter")
        assert save_and_read_decisions(page, tmp_path) == {"a": ("drop", {})}


def test_review_page_undoes_choice_edit_and_clear(browser, html, tmp_path):
    with open_page(browser, html) as page:
        for key in ("k", "f", "x", "y", "Enter", "d", "Delete", "Control+z"):
            page.keyboard.press(key)
        expect(page.locator("#summary")).to_have_text("3 of 3 decided: 1 keep, 1 fix, 1 drop")
        for _ in range(2):
            page.get_by_role("button", name="Undo").click()
        expect(page.locator("textarea")).to_have_value("Two.")
        assert save_and_read_decisions(page, tmp_path) == {"a": ("keep", {})}


def test_review_page_shows_item_without_its_missing_image(browser, tmp_path):
    item = ReviewItem("a", [ReviewField("Answer", "Two.")], tmp_path / "deleted.png")
    write_review_page(Review("", "", CHOICES, [item]), tmp_path / "review.html")
    with open_page(browser, tmp_path / "review.html") as page:
        expect(page.locator("#image-error")).to_contain_text("deleted.png")
        expect(page.locator("img")).to_be_hidden()
        page.keyboard.press("k")
        assert save_and_read_decisions(page, tmp_path) == {"a": ("keep", {})}
