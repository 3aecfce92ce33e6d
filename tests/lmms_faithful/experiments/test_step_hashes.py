"""Step hashes are those of 0.2.0, so a stored experiment resumes without retraining.

The expected names were recorded with release 0.2.0. Images are BMP files, whose bytes do not
depend on the version of a compression library. The names in `*_JUDGED_STEPS` also hash the local
judge's identity: they change with a new judge version, and for no other reason.
"""

from pathlib import Path

import pytest
from PIL import Image

from faithful_core.files import write_jsonl
from faithful_core.hashing import hash_file, hash_json
from lmms_faithful.experiments.align.pipeline import run_alignment
from lmms_faithful.experiments.align.recipe import AlignmentRecipe
from lmms_faithful.experiments.study.pipeline import run_study
from lmms_faithful.experiments.study.recipe import StudyRecipe
from tests.support.scenes import write_gqa_files
from tests.support.scripted_workers import ScriptedWorkers, make_chart_row

ALIGN_STEPS = [
    "data/sft1-1d1b3de5da41.jsonl",
    "data/sft1-sft2-345594aab6fd.jsonl",
    "data/sft1-sft2-dpo-8f41ee3012ec.jsonl",
    "data/transfer-6d25abdb0f22.jsonl",
    "data/unlabelled-36cb72d18f7e.jsonl",
    "models/sft1-1d1b3de5da41",
    "models/sft1-sft2-345594aab6fd",
    "models/sft1-sft2-dpo-8f41ee3012ec",
    "responses/base-d7173d0d77cf",
    "responses/sft1-58bb3be2efe6",
    "responses/sft1-b4aad2b975b5",
    "responses/sft1-c25ad25b9ef5",
    "responses/sft1-sft2-4cef8b265b0c",
    "responses/sft1-sft2-dpo-27767e43b561",
    "responses/sft1-sft2-dpo-ea782ef1f4dd",
]
ALIGN_JUDGED_STEPS = [
    "corrections/sft1-00a5b996e796.json",
    "data/explanations-ca8c869fdf1c",
    "drafts/sft1-26f2a1c777b4",
    "results/sft1-sft2-dpo-132d06cefa39",
    "runs/base-6670ba4e256f",
    "runs/sft1-0feac5012c86",
    "runs/sft1-ddba495d4caa",
    "runs/sft1-sft2-2a9f88c179bf",
    "runs/sft1-sft2-dpo-01e626ee30de",
    "runs/sft1-sft2-dpo-2c8235576a43",
]
STUDY_STEPS = [
    "data/sft-seed0-7556faacfd78.jsonl",
    "data/unseen-f9f664215f9a.jsonl",
    "models/sft-seed0-7556faacfd78",
    "responses/base-57242ae858c9",
    "responses/prompt-a508a8e346f3",
    "responses/sft-seed0-09aa3f93aa3a",
]
STUDY_JUDGED_STEPS = [
    "data/sft-rl-seed0-cf801825f760.jsonl",
    "models/sft-rl-seed0-cf801825f760",
    "responses/sft-rl-seed0-41b6b81d36e9",
    "responses/sft-rl-seed0-c41289bf3e26",
    "results/study-84f69938261d",
    "runs/base-657bc8472937",
    "runs/prompt-cb98212c5dcc",
    "runs/sft-rl-seed0-063ed9e9ccf6",
    "runs/sft-rl-seed0-8be74ff2c6d4",
    "runs/sft-seed0-1e45126299bf",
]


def convert_to_bmp(image):
    Image.open(image).save(image.with_suffix(".bmp"))
    image.unlink()
    return image.with_suffix(".bmp")


def write_bmp_charts(path, numbers):
    rows = [make_chart_row(path.parent, number) for number in numbers]
    write_jsonl(path, [row | {"image": str(convert_to_bmp(Path(row["image"])))} for row in rows])
    return str(path)


def write_bmp_scenes(directory, image_count, shade):
    annotations, images = write_gqa_files(directory, image_count)
    for image in sorted(images.iterdir()):
        Image.new("RGB", (5, 4), (int(image.stem), shade, 0)).save(image.with_suffix(".bmp"))
        image.unlink()
    return [{"annotations": annotations, "images": images}]


def list_steps(output_directory):
    return sorted(f"{path.parent.name}/{path.name}" for path in output_directory.glob("*/*"))


@pytest.fixture
def model_directory(tmp_path):
    (tmp_path / "base").mkdir()
    for name in ("model.safetensors", "config.json", "chat_template.jinja", "README.md"):
        (tmp_path / "base" / name).write_text(name)
    return str(tmp_path / "base")


def test_align_step_hashes_match_release(model_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_CHARTQA_DATA", write_bmp_charts(tmp_path / "a.jsonl", range(4)))
    write_bmp_charts(tmp_path / "b.jsonl", range(10, 18))
    monkeypatch.chdir(tmp_path)  # `explanations.source` is hashed as written
    recipe = AlignmentRecipe.model_validate(
        {
            "model": model_directory,
            "dtype": "bfloat16",
            "processor_options": {"max_pixels": 1024},
            "explanations": {"source": "b.jsonl"},
            "drafts": {"source": write_bmp_charts(tmp_path / "c.jsonl", range(20, 26))},
            "evaluation": {"task": "chartqa_faithfulness"},
            "transfer": write_bmp_charts(tmp_path / "d.jsonl", range(40, 42)),
            "sft1": {"config": "chart-sft", "save_steps": 5, "disable_tqdm": True},
            "sft2": {"logging_steps": 2, "dataloader_num_workers": 0, "run_name": "second"},
            "dpo": {"config": "chart-dpo", "report_to": "none", "gradient_checkpointing": True},
        }
    )

    run_alignment(recipe, tmp_path / "out", ScriptedWorkers())

    assert list_steps(tmp_path / "out") == sorted(ALIGN_STEPS + ALIGN_JUDGED_STEPS)


def test_study_step_hashes_match_release(tmp_path):
    train_sources = write_bmp_scenes(tmp_path / "train", 6, shade=0)
    test_sources = write_bmp_scenes(tmp_path / "test", 3, shade=200)
    rl_flags = {"config": "mmmc-rl", "lr_scheduler_type": "constant"}
    recipe = StudyRecipe.model_validate(
        {
            "model": "org/base",
            "train": {"photos": train_sources},
            "tests": {"unseen": {"photos": test_sources, "limit": 3}},
            "seeds": [0],
            "methods": {
                "SFT": {"flags": {"config": "mmmc-sft"}},
                "SFT + RL": {"after": "SFT", "flags": rl_flags, "checkpoints": [2]},
            },
        }
    )

    run_study(recipe, tmp_path / "out", ScriptedWorkers(make_response=lambda row, _: row["answer"]))

    # A built dataset's hash includes absolute paths, so it cannot be a literal.
    built_steps = []
    options = {"writer": "templates", "types": ["object", "attribute", "relation"]}
    options |= {"pairs_per_image": 4, "same_wording": False, "seed": 0}
    for split, [source], split_options in [
        ("train", train_sources, {"test_share": 0, "limit": None}),
        ("test", test_sources, {"test_share": 1, "limit": 3}),
    ]:
        annotations, images = source["annotations"].resolve(), source["images"].resolve()
        inputs = str(annotations), hash_file(annotations), str(images), options | split_options
        built_steps.append(f"data/{split}-{hash_json(*inputs)[:12]}")
    assert list_steps(tmp_path / "out") == sorted(STUDY_STEPS + STUDY_JUDGED_STEPS + built_steps)
