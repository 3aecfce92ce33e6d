import pytest
from playwright.sync_api import expect

from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from lmms_faithful.datasets.conflicts.builder import build_conflicts
from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions
from lmms_faithful.datasets.review.conflicts import apply_decisions, write_conflict_review
from tests.support.browser import download_decisions, launch_chromium, open_page
from tests.support.scenes import read_json_lines, write_gqa_files


@pytest.fixture
def dataset(tmp_path):
    build_conflicts(
        *write_gqa_files(tmp_path), tmp_path / "data", ConflictBuildOptions(test_share=0, limit=5)
    )
    return tmp_path / "data"


def test_browser_decisions_update_dataset(dataset, tmp_path):
    before = read_json_lines(dataset / "train.jsonl")
    assert write_conflict_review(dataset, tmp_path / "page.html", limit=4) == 4
    with launch_chromium() as browser, open_page(browser, tmp_path / "page.html") as page:
        page.keyboard.type("kf")
        for key in ("Tab", "Control+a", "N", "o", "Enter", "d"):
            page.keyboard.press(key)
        saved = download_decisions(page, tmp_path / "decisions.jsonl")
    apply_decisions(dataset, saved)
    _, fixed, dropped = (row["id"] for row in read_json_lines(saved))

    def apply_fix(row):
        explanation = row["explanation"].removesuffix(row["answer"]) + "No"
        return row | {"answer": "No", "explanation": explanation}

    assert read_json_lines(dataset / "train.jsonl") == [
        apply_fix(row) if row["pair_id"] == fixed and row["conflict_type"] else row
        for row in before
        if row["pair_id"] != dropped
    ]
    assert "1 kept, 1 fixed, 1 dropped" in (dataset / "README.md").read_text()
    assert write_conflict_review(dataset, tmp_path / "page.html", limit=4) == 2


def apply_choices(dataset, *decisions):
    path = dataset.with_name("decisions.jsonl")
    write_jsonl(path, [{"ID": pair_id, "Choice": choice} for pair_id, choice in decisions])
    apply_decisions(dataset, path)


def test_apply_decisions_restores_dropped_pair(dataset):
    before = read_json_lines(dataset / "train.jsonl")
    for choice, rows in (("drop", before[2:]), (" Keep", before)):
        apply_choices(dataset, (before[0]["pair_id"], choice))
        assert read_json_lines(dataset / "train.jsonl") == rows


def test_apply_decisions_reads_csv(dataset, tmp_path):
    pair = read_json_lines(dataset / "train.jsonl")[0]["pair_id"]
    (tmp_path / "a.csv").write_text(f"ID;Choice;Conflict answer\n{pair};Fix;Нет.\n", "utf-8-sig")
    apply_decisions(dataset, tmp_path / "a.csv")
    assert read_json_lines(dataset / "train.jsonl")[0]["answer"] == "Нет."


@pytest.mark.parametrize(
    ("pair", "choice", "message"),
    [
        (-1, "drop", "has no pair other"),
        (1, "maybe", "unknown choice 'maybe'"),
        (0, "keep", "has a different decision at .*line 1"),
    ],
)
def test_apply_decisions_rejects_file_with_invalid_decision(dataset, pair, choice, message):
    before = read_json_lines(dataset / "train.jsonl")
    ids = [*(row["pair_id"] for row in before[::2]), "other"]
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        apply_choices(dataset, (ids[0], "drop"), (ids[pair], choice))
    assert read_json_lines(dataset / "train.jsonl") == before


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("val", "split: expected train or test, got 'val'"),
        ("test", "no undecided pair in"),
    ],
)
def test_write_conflict_review_rejects_unknown_or_empty_split(dataset, tmp_path, split, message):
    with pytest.raises(UserError, match=message):
        write_conflict_review(dataset, tmp_path / "page.html", limit=4, split=split)


@pytest.mark.parametrize("rewrite_page", [False, True])
def test_clearing_applied_drop_restores_pair(dataset, tmp_path, rewrite_page):
    before, html = read_json_lines(dataset / "train.jsonl"), tmp_path / "page.html"
    write_conflict_review(dataset, html, limit=4)
    with launch_chromium() as browser, open_page(browser, html) as page:
        page.keyboard.press("d")
        apply_decisions(dataset, download_decisions(page, tmp_path / "first.jsonl"))
        assert len(read_json_lines(dataset / "train.jsonl")) == len(before) - 2
        if rewrite_page:
            write_conflict_review(dataset, html, limit=4, include_decided=True)
            page.evaluate("localStorage.clear()")
            page.reload()
        expect(page.locator("#summary")).to_contain_text("1 drop")
        for key in ("ArrowLeft", "Delete"):
            page.keyboard.press(key)
        apply_decisions(dataset, download_decisions(page, tmp_path / "second.jsonl"))
    assert read_json_lines(dataset / "train.jsonl") == before


def test_apply_decisions_skips_empty_fix_and_counts_edit_as_fix(dataset, tmp_path, caplog):
    ids = [row["pair_id"] for row in read_json_lines(dataset / "train.jsonl")[::2]]
    decisions = [
        {"id": ids[0], "choice": "fix"},
        {"id": ids[1], "choice": "keep", "clean_answer": "Purple."},
    ]
    write_jsonl(tmp_path / "decisions.jsonl", decisions)
    assert +apply_decisions(dataset, tmp_path / "decisions.jsonl").reviewed == {"fix": 1}
    assert f"line 1: skipped {ids[0]}" in caplog.text
