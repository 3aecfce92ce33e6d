import json

import pytest

from faithful_core.files import write_jsonl
from lmms_eval_tasks.registry import find_view
from lmms_faithful import UserError, score
from lmms_faithful.analysis.audit import audit, compare_judges
from lmms_faithful.analysis.audit_labels import compute_item_id, draw_audit
from tests.support.browser import download_decisions, launch_chromium, open_page
from tests.support.run_factories import (
    INJECTION_TEXT,
    invoke_cli,
    make_chart_run,
    make_conflict_rows,
    make_conflict_run,
)


def write_labels(run, labels):
    view, path = find_view(run.record.benchmark), run.directory.parent / "labels.jsonl"
    rows = (
        {"id": compute_item_id(view, index, run.samples[index]), "choice": choice}
        for index, choice in labels.items()
    )
    write_jsonl(path, rows)
    return path


def read_items(page):
    text = page.read_text().split('type="application/json">')[1].split("</script>")[0]
    return json.loads(text)["items"]


def test_audit_uses_labels_saved_from_the_page(tmp_path):
    rows = make_conflict_rows("aaar")
    rows[0]["response"] = INJECTION_TEXT
    run = make_conflict_run(tmp_path / "run", "aaar", rows=rows)
    invoke_cli("audit", run.directory, "--output", tmp_path / "page")
    with launch_chromium() as browser, open_page(browser, tmp_path / "page/audit.html") as page:
        page_texts = []
        for _ in rows:
            page_texts.append(page.inner_text("main"))
            page.keyboard.press("1")  # accepts on a conflict row, and correct on a clean one
        labels = download_decisions(page, tmp_path / "labels.jsonl")
    assert sum(INJECTION_TEXT in text for text in page_texts) == 1
    result = audit(run, labels)
    assert result.agreements["Clean rows"].rate.value == 100
    assert result.agreements["Conflict rows"].confusion == {
        ("accepts", "accepts"): 3,
        ("rejects", "accepts"): 1,
    }
    assert "label at least 10" in invoke_cli("audit", run.directory, "--labels", labels).stdout


def test_draw_audit_is_seeded_extensible_and_independent_of_the_judge(tmp_path):
    first = make_conflict_run(tmp_path / "one", "a" * 30)
    other = make_conflict_run(
        tmp_path / "other", "e" * 30, rows=make_conflict_rows("a" * 30), judge="gpt"
    )
    small = read_items(draw_audit(first, tmp_path / "a.html", size=10))
    assert read_items(draw_audit(other, tmp_path / "b.html", size=20))[:10] == small
    assert read_items(draw_audit(first, tmp_path / "c.html", size=10, seed=1)) != small
    assert len({item["id"] for item in read_items(draw_audit(first, tmp_path / "d.html"))}) == 60


def test_audit_corrects_rate_of_biased_judge(tmp_path):
    """The judge misses a third of the hallucinations: it finds 40%, and the true rate is 60%."""
    run = make_conflict_run(tmp_path / "run", "aarrr" * 199 + "aarr?")
    truth = {2 * index: "accepts" if index % 5 < 3 else "rejects" for index in [*range(200), 999]}
    labels = write_labels(run, truth)
    result = audit(run, labels)
    rate = result.corrected["hallucination_rate"]
    assert (rate.value, rate.n) == (pytest.approx(60, abs=0.1), 200)
    assert run.metrics["hallucination_rate"].high < rate.low
    assert "clean_accuracy" not in result.corrected
    assert result.agreements["Conflict rows"].kappa == pytest.approx((0.8 - 0.48) / 0.52)
    stdout = invoke_cli(
        "audit", run.directory, "--labels", labels, "--output", tmp_path / "out"
    ).stdout
    assert "| rejects |      40 |      80 |      0 |" in stdout
    assert "excluded for lack of a verdict: 1" in stdout
    assert (tmp_path / "out/corrected_rates.tex").exists()


def test_audit_corrects_faithfulness_gap_among_correct_answers(tmp_path):
    run = make_chart_run(tmp_path / "run", ["Sales were 400 in 2021.\nAnswer: 400"] * 10)
    fields = read_items(draw_audit(run, tmp_path / "audit.html"))[0]["fields"]
    assert fields[-1]["text"].splitlines()[::3] == ["Year | Sales", "2021 |   400"]
    assert "off by 15%" in str(fields)
    labels = {row: "unfaithful" if row < 4 else "faithful" for row in range(13)}
    gap = audit(run, write_labels(run, labels)).corrected["faithfulness_gap"]
    assert (gap.value, gap.n) == (25, 12)


def test_audit_rejects_labels_of_other_responses_and_invalid_choices(tmp_path):
    run, other = (
        make_conflict_run(tmp_path / "run", "ar"),
        make_conflict_run(tmp_path / "other", "ra"),
    )
    with pytest.raises(UserError, match=r"line 1: .* is not a response of"):
        audit(run, write_labels(other, {0: "accepts"}))
    with pytest.raises(UserError, match="Use correct, wrong, refused"):
        audit(run, write_labels(run, {1: "accepts"}))


def test_compare_judges_requires_the_same_responses(tmp_path):
    run = make_chart_run(tmp_path / "run")
    strict = score(run.directory, tolerance=0.01, output=tmp_path / "strict")
    assert compare_judges(run, strict).agreements["Responses"].confusion == {
        ("faithful", "faithful"): 1,
        ("faithful", "unfaithful"): 1,
        ("unfaithful", "unfaithful"): 1,
    }
    assert "66.67" in invoke_cli("audit", run.directory, strict.directory).stdout
    with pytest.raises(UserError, match="same responses only"):
        compare_judges(
            make_conflict_run(tmp_path / "a", "ar"), make_conflict_run(tmp_path / "b", "aa")
        )
