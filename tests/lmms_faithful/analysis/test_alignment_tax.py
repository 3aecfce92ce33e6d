import json

import pytest

from lmms_faithful import UserError
from lmms_faithful.analysis.alignment_tax import alignment_tax
from lmms_faithful.analysis.stock_benchmarks import PAPER_BENCHMARKS
from tests.support.run_factories import invoke_cli

BASE = {
    "hallusion_bench_image": {"aAcc,none": 60, "qAcc,none": 30, "fAcc,none": 30},
    "mmbench_en_dev": {"gpt_eval_score,none": 80, "submission,none": None},
    "mmstar": {"average,none": 0.5, "math,none": 0.1},
    "mmmu_val": {"mmmu_acc,none": 0.4, "mmmu_acc_stderr,none": "N/A"},
    "mathvista_testmini": {" ": " ", "alias": "mathvista_testmini"},
    "mathvista_testmini_cot": {"llm_as_judge_eval,none": 50},
    "ocrbench": {"ocrbench_accuracy,none": 0.8},
    "ai2d": {"exact_match,flexible-extract": 0.7},
    "mmvet": {"gpt_eval_score,none": 40},
    "mme": {"mme_perception_score,none": 1500, "mme_cognition_score,none": 500},
}


def write_results(root, model, scale=1, date="20270101_120000", rows=100, tasks=BASE, **overrides):
    scores = {
        task: {
            name: value * scale if isinstance(value, int | float) else value
            for name, value in metrics.items()
        }
        for task, metrics in tasks.items()
    }
    sizes = {task: {"original": 100, "effective": rows} for task in scores}
    content = {"results": scores | overrides, "model_name": model, "n-samples": sizes}
    (root / model).mkdir(exist_ok=True)
    (root / model / f"{date}_results.json").write_text(json.dumps(content))
    return root / model


def test_alignment_tax_is_relative_to_base_model(tmp_path):
    base = write_results(tmp_path, "base")
    write_results(
        tmp_path,
        "rl",
        0.9,
        mme={"mme_perception_score,none": 1500, "mme_cognition_score,none": "0"},
    )
    write_results(tmp_path, "rl", 1.1, date="20270102_120000", tasks={"mmvet": BASE["mmvet"]})
    tax = alignment_tax([base, tmp_path])
    relative = {name: scores["rl"].relative for name, scores in tax.scores.items()}
    assert relative == pytest.approx(
        {benchmark.name: 90 for benchmark in PAPER_BENCHMARKS} | {"MME": 75, "MM-Vet": 110}
    )
    assert tax.scores["HallusionBench"]["base"].value == 40

    out = tmp_path / "out"
    stdout = invoke_cli("tax", base, f"RL={tmp_path / 'rl'}", "--output", out).stdout
    assert "| MME            | 2000 | 1500 |   75.0 |" in stdout
    assert {file.suffix for file in out.glob("[!.]*")} == {".md", ".csv", ".tex", ".png"}


@pytest.mark.parametrize(
    ("name", "task", "metric", "valid_score", "failure_score"),
    [
        ("MM-Vet", "mmvet", "gpt_eval_score", 40, 0),
        ("MMBench", "mmbench_en_dev", "gpt_eval_score", 80, 19.8),
        ("HallusionBench", "hallusion_bench_image", "aAcc", 60, 0),
        ("MathVista", "mathvista_testmini_cot", "llm_as_judge_eval", 50, 0),
        ("LLaVA-in-the-Wild", "llava_in_the_wild", "gpt_eval_llava_all", 70, 100),
        ("CharXiv", "charxiv_val_reasoning", "reasoning_acc", 0.3, -1),
    ],
)
def test_alignment_tax_flags_failed_judge_score_and_gives_no_ratio(
    tmp_path, name, task, metric, valid_score, failure_score
):
    healthy = write_results(tmp_path, "healthy", **{task: {f"{metric},none": valid_score}})
    failed = write_results(tmp_path, "failed", **{task: {f"{metric},none": failure_score}})
    for order in ([healthy, failed], [failed, healthy]):
        tax = alignment_tax(order)
        assert "failed judge" in tax.scores[name]["failed"].flag
        assert tax.scores[name][order[1].name].relative is None
        assert any(note.startswith(f"Flagged: {name} of failed") for note in tax.collect_notes())


def test_alignment_tax_counts_judge_failures_in_logged_samples(tmp_path):
    tuned = write_results(tmp_path, "tuned", 0.9)
    lines = (json.dumps({"gpt_eval_score": {"eval_model": judge}}) for judge in ("gpt-4", "", ""))
    (tuned / "20270101_120000_samples_mmvet.jsonl").write_text("\n".join(lines))
    flag = alignment_tax([write_results(tmp_path, "base"), tuned]).scores["MM-Vet"]["tuned"].flag
    assert "failed on 2 rows" in flag


@pytest.mark.parametrize(
    ("change", "name", "reason"),
    [
        ({"rows": 8}, "AI2D", "on 8 rows"),
        ({"mme": {"mme_perception_score,none": 1500}}, "MME", "missing"),
        ({"mmvet": {"gpt_eval_score,none": float("nan")}}, "MM-Vet", "missing"),
        ({}, "HallusionBench", "a separate path"),
    ],
)
def test_alignment_tax_flags_incomparable_scores(tmp_path, change, name, reason):
    tax = alignment_tax(
        [write_results(tmp_path, "base"), write_results(tmp_path, "tuned", **change)]
    )
    assert reason in tax.scores[name]["tuned"].flag


def test_alignment_tax_rejects_invalid_input_with_reason(tmp_path):
    base, other = write_results(tmp_path, "base"), write_results(tmp_path, "other", tasks={})
    (tmp_path / "list.json").write_text("[]")
    for sources, reason in [
        ([base], "at least one other"),
        ([tmp_path], "the base model is not known"),
        ([other, base], "no result for any"),
        ([base, tmp_path / "nowhere"], "found no lmms-eval result file"),
        ([base, tmp_path / "list.json"], "not an lmms-eval result file"),
    ]:
        with pytest.raises(UserError, match=reason):
            alignment_tax(sources)
