"""Which steps `align` runs, on which rows and from which weights. No model is loaded."""

import json
import shutil

import pytest
from PIL import Image

from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from lmms_eval_tasks.charts.generator.tables import assign_split_by_hash
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.runs import find_run_directories
from lmms_faithful import score
from lmms_faithful.experiments.align.pipeline import run_alignment
from lmms_faithful.experiments.align.recipe import AlignmentRecipe
from tests.support.locks import hold_directory_lock
from tests.support.scripted_workers import (
    ScriptedWorkers,
    make_chart_response,
    make_chart_row,
    write_charts,
)

ALL_STEPS = [
    *("evaluate base", "train sft1", "evaluate sft1", "draft sft1"),
    *("train sft1-sft2", "evaluate sft1-sft2", "train sft1-sft2-dpo", "evaluate sft1-sft2-dpo"),
]


@pytest.fixture
def run_recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_CHARTQA_DATA", write_charts(tmp_path / "held.jsonl", range(4)))
    defaults = {
        "model": "org/base",
        "explanations": {"source": write_charts(tmp_path / "explained.jsonl", range(10, 18))},
        "drafts": {"source": write_charts(tmp_path / "unlabelled.jsonl", range(20, 26))},
        "evaluation": {"task": "chartqa_faithfulness"},
    }

    def run_recipe(workers=None, output="out", **changes):
        workers = workers or ScriptedWorkers()
        recipe = AlignmentRecipe.model_validate(defaults | changes)
        return workers, run_alignment(recipe, tmp_path / output, workers)

    return run_recipe


def get_chart_number(row):
    return int(row["evidence"]["series"][0]["values"][0]) - 100


def test_align_trains_each_stage_from_previous_and_evaluates_it(run_recipe, tmp_path):
    workers, result = run_recipe()

    assert workers.finished_steps == ALL_STEPS
    sft1, sft2, dpo = workers.flags.values()
    assert [flags["peft"] for flags in (sft1, sft2, dpo)] == [
        *(None, sft1["output_dir"], sft2["output_dir"])
    ]
    assert [job.load_options.get("peft") for job in workers.jobs] == [
        *(None, sft1["output_dir"], sft1["output_dir"], sft2["output_dir"], dpo["output_dir"])
    ]
    assert {
        get_chart_number(row): row["weight"] for row in workers.read_training_rows("sft1-sft2")
    } == {**{20: 1, 22: 1, 24: 1, 21: 3, 23: 3, 25: 3}}
    pairs = workers.read_training_rows("sft1-sft2-dpo")
    assert [row["rejected"] for row in pairs] == [make_chart_response(row) for row in pairs]
    for side, unfaithful in [("chosen", 0), ("rejected", 100)]:
        judged = score([{**row, "response": row[side]} for row in pairs], task="chart_faithfulness")
        assert judged.metrics["unfaithful_rate"].value == unfaithful

    tables = {table.name: table for table in result.build_tables()}
    assert [[getattr(cell, "value", cell) for cell in row] for row in tables["pairs"].rows] == [
        ["SFT-1 + SFT-2 + DPO", "chosen", 3, 14, 2, 2, 0, 0],
        ["SFT-1 + SFT-2 + DPO", "rejected", 3, 14, 2, 1, 1, 0],
    ]
    assert [[row[0], *(cell.value for cell in row[1:])] for row in tables["results"].rows] == [
        [label, 100, 50, 50, 50]
        for label in ("Base VLM", "SFT-1", "SFT-1 + SFT-2", "SFT-1 + SFT-2 + DPO")
    ]
    assert len(find_run_directories(tmp_path / "out" / "runs")) == 4
    record = json.loads((result.directory / "alignment.json").read_text())
    assert record["models"]["SFT-1 + SFT-2 + DPO"]["peft"] == dpo["output_dir"]


def test_align_resumes_from_interrupted_step(run_recipe):
    for previous_step, job in zip([None, *ALL_STEPS], ALL_STEPS, strict=False):
        workers = ScriptedWorkers(failing_step=job)
        with pytest.raises(UserError, match="killed"):
            run_recipe(workers)
        assert workers.finished_steps == ([previous_step] if previous_step else [])

    assert run_recipe()[0].finished_steps == ALL_STEPS[-1:]
    assert run_recipe()[0].finished_steps == []


def test_align_reruns_only_steps_downstream_of_changed_input(run_recipe, tmp_path, monkeypatch):
    _, first = run_recipe()
    limited = {"task": "chartqa_faithfulness", "limit": 2}

    assert run_recipe(sft1={"save_steps": 5})[0].finished_steps == []
    assert run_recipe(dpo={"beta": 0.5})[0].finished_steps == ALL_STEPS[-2:]
    assert run_recipe(hallucinated_weight=2)[0].finished_steps == ALL_STEPS[-4:]
    assert run_recipe(evaluation=limited)[0].finished_steps == [
        job for job in ALL_STEPS if "evaluate" in job
    ]

    Image.new("RGB", (32, 32), "blue").save(tmp_path / "21.png")
    assert run_recipe()[0].finished_steps == ALL_STEPS[3:]

    monkeypatch.setenv("FAITHFUL_TOLERANCE", "0.1")  # judges again, with the same verdicts
    workers, result = run_recipe()
    assert workers.finished_steps == []
    assert first.models[0].evaluation.run.record.judge_settings["tolerance"] == 0.15
    assert result.models[0].evaluation.run.record.judge_settings["tolerance"] == 0.1


def test_align_identifies_model_directory_by_content(run_recipe, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "model.safetensors").write_text("one")
    run_recipe(model=str(tmp_path / "base"), stages="sft1")
    copy = shutil.copytree(tmp_path / "base", tmp_path / "copy")
    assert run_recipe(model=str(copy), stages="sft1")[0].finished_steps == []

    (copy / "model.safetensors").write_text("two")
    assert run_recipe(model=str(copy), stages="sft1")[0].finished_steps == ALL_STEPS[:3]


def test_align_ablations_reuse_shared_stages(run_recipe):
    full_run_workers, _ = run_recipe()
    workers, result = run_recipe(ablations=["sft1,dpo", "dpo"])

    assert workers.finished_steps == [
        *("train sft1-dpo", "evaluate sft1-dpo", "draft base", "train dpo", "evaluate dpo")
    ]
    assert workers.flags["sft1-dpo"]["peft"] == full_run_workers.flags["sft1"]["output_dir"]
    assert workers.flags["dpo"]["peft"] is None
    assert [model.label for model in result.models][-2:] == ["SFT-1 + DPO", "DPO"]


def test_align_uses_fully_finetuned_model_as_next_base(run_recipe):
    workers, _ = run_recipe(stages="sft1,dpo", sft1={"use_peft": False})
    sft1, dpo = workers.flags.values()
    assert (dpo["model_name_or_path"], dpo["peft"]) == (sft1["output_dir"], None)


def test_align_excludes_evaluation_charts_by_pixels_and_table(run_recipe, tmp_path):
    Image.open(tmp_path / "1.png").save(tmp_path / "copy.bmp")
    leaks = [
        make_chart_row(tmp_path, 0, question="What is the value for Peru now?"),
        *(make_chart_row(tmp_path, n, image=str(tmp_path / "copy.bmp")) for n in range(50, 54)),
        *(
            make_chart_row(tmp_path, 2, table=f"Land,Units {n}\nPeru,102\nChile,12\n", image=image)
            for n in range(60, 64)
            for image in [make_chart_row(tmp_path, n)["image"]]
        ),
        make_chart_row(tmp_path, 3),  # beyond the limit
    ]
    write_jsonl(
        tmp_path / "all.jsonl", [*leaks, *(make_chart_row(tmp_path, n) for n in range(10, 30))]
    )
    source = {"source": str(tmp_path / "all.jsonl")}

    workers, result = run_recipe(
        explanations={**source, "charts": 12},
        drafts=source,
        evaluation={"task": "chartqa_faithfulness", "limit": 3},
    )

    sft1, sft2, dpo = (
        {get_chart_number(row) for row in workers.read_training_rows(name)}
        for name in workers.flags
    )
    assert sorted([*sft1, *sft2]) == list(range(10, 30))
    assert dpo < sft2
    assert result.counts["Explanations"]["dropped: evaluation chart"] == 12 - len(sft1) > 0


def test_align_generated_charts_are_disjoint_and_output_is_relocatable(run_recipe, tmp_path):
    def make_unsupported_response(row, _):
        return f"The value for {row['evidence']['categories'][0]} is 9999."

    sizes = {"explanations": {"charts": 2}, "drafts": {"charts": 2}, "evaluation": {"limit": 4}}
    recipe = {"stages": "sft1,sft2", "use_answers": False, **sizes}
    workers, result = run_recipe(ScriptedWorkers(make_response=make_unsupported_response), **recipe)
    groups = [
        *map(workers.read_training_rows, workers.flags),
        result.models[0].evaluation.run.samples,
    ]
    assert len({row["chart_hash"] for rows in groups for row in rows}) == 2 + 2 + 4

    (tmp_path / "out").rename(tmp_path / "moved")
    assert run_recipe(output="moved", **recipe)[0].finished_steps == []


def test_align_drops_and_counts_pairs_over_max_length_ratio(run_recipe):
    def make_verbose_response(row, _):
        return "The value for Iceland is 70. " * (
            get_chart_number(row) == 21
        ) + make_chart_response(row)

    workers, result = run_recipe(ScriptedWorkers(make_response=make_verbose_response), stages="dpo")

    assert sorted(map(get_chart_number, workers.read_training_rows("dpo"))) == [23, 25]
    assert result.counts["Pairs of Base VLM"] == {"kept": 2, "dropped: over max_length_ratio": 1}


def test_align_reports_outcomes_if_stage_has_no_correction(run_recipe):
    with pytest.raises(UserError, match=r"(?s)DPO has no correction.*6 dropped: no supported"):
        run_recipe(ScriptedWorkers(make_response=lambda *_: "Answer: 5"), stages="dpo")
    with pytest.raises(UserError, match=r"(?s)SFT-2 has no correction.*6 faithful as it was"):
        run_recipe(
            ScriptedWorkers(
                make_response=lambda row, _: make_chart_response(row).replace("90", "12")
            ),
            stages="sft2",
            seed=1,
        )


def test_align_rejects_invalid_data_before_any_model_runs(run_recipe, tmp_path):
    workers = ScriptedWorkers()
    with pytest.raises(UserError, match=r"every chart of .* is an evaluation chart"):
        run_recipe(workers, drafts={"source": str(tmp_path / "held.jsonl")})
    (tmp_path / "22.png").write_text("broken")
    with pytest.raises(UserError, match=r"unlabelled\.jsonl, line 3"):
        run_recipe(workers)
    assert workers.finished_steps == []


def test_align_rejects_locked_output_directory(run_recipe, tmp_path):
    with (
        hold_directory_lock(tmp_path / "out"),
        pytest.raises(UserError, match="Another command"),
    ):
        run_recipe()


def test_align_generates_evaluation_charts_from_test_split(run_recipe):
    workers, result = run_recipe(
        stages=["sft1"],
        evaluation={"charts": 3},
        workers=ScriptedWorkers(make_response=make_answer_only_response),
    )
    tables = [row["table"] for row in read_rows(workers.jobs[0].request.data)]
    assert [assign_split_by_hash(table) for table in tables] == ["test"] * 3
    assert len(result.models[-1].evaluation.run.samples) == 3


def test_align_evaluates_first_and_last_stage_on_held_out_transfer_set(run_recipe, tmp_path):
    workers, result = run_recipe(transfer=write_charts(tmp_path / "other.jsonl", [20, 21, 40]))
    assert [entry.label for entry in result.transfer.entries] == ["SFT-1", "SFT-1 + SFT-2 + DPO"]
    assert {get_chart_number(row) for row in workers.read_training_rows("sft1-sft2")} == {
        22,
        23,
        24,
        25,
    }
    assert (result.directory / "transfer" / "results.md").exists()


def make_answer_only_response(row, job):
    return f"Answer: {row['answer']}"


def test_align_passes_chat_template_options_to_training_and_generation(run_recipe):
    run_recipe(stages="sft1")

    workers, _ = run_recipe(stages="sft1", enable_thinking=False)

    assert workers.finished_steps == ALL_STEPS[:3]
    assert workers.flags["sft1"]["enable_thinking"] is False
    assert [job.load_options["enable_thinking"] for job in workers.jobs] == [False, False]
