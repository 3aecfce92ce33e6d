"""Recipes, flags, and the launcher."""

import os
import subprocess
import sys

import pytest
from accelerate.commands.config.config_args import load_config_from_file

from faithful_core.errors import UserError
from tests.support.training_runs import TRAINER_CLASSES
from trainers.__main__ import build_launch_commands
from trainers.cli import parse_config
from trainers.recipe_files import (
    ACCELERATE_CONFIG_DIRECTORY,
    RECIPE_DIRECTORY,
    list_builtin_files,
    read_recipe,
)

REQUIRED_ARGUMENTS = [
    "--output_dir=out",
    "--model_name_or_path=model",
    "--dataset_name=rows",
    "--use_cpu",
]


def parse_recipe(tmp_path, recipe, *flags, trainer="sft"):
    (tmp_path / "mine.yaml").write_bytes(recipe.encode())
    return parse_config(
        TRAINER_CLASSES[trainer],
        ["--config", str(tmp_path / "mine.yaml"), *REQUIRED_ARGUMENTS, *flags],
    )


@pytest.mark.parametrize("name", list_builtin_files(RECIPE_DIRECTORY))
def test_builtin_recipe_parses(name):
    recipe = read_recipe(name)
    config = parse_config(TRAINER_CLASSES[recipe.trainer], ["--config", name, *REQUIRED_ARGUMENTS])
    assert config.learning_rate == recipe.flags["learning_rate"]


@pytest.mark.parametrize(
    "model", ["instructblip-7b", "llava-1.5-7b", "llava-next-7b", "qwen2-vl-2b", "qwen2-vl-7b"]
)
def test_mmmc_recipes_have_paper_settings(model):
    names = ("learning_rate", "per_device_train_batch_size", "max_samples")
    sft, rl = (read_recipe(f"{model}-{method}").flags for method in ("sft", "rl"))
    assert [sft[name] for name in names] == [5e-6, 8, 10_000]
    assert [rl[name] for name in names] == [9.65e-6, 8, 1000]
    assert (rl["beta"], rl["max_completion_length"]) == (0.01, 128)


@pytest.mark.parametrize("name", list_builtin_files(ACCELERATE_CONFIG_DIRECTORY))
def test_builtin_accelerate_config_loads(name):
    distributed_types = {
        "single_gpu": "NO",
        "fsdp": "FSDP",
        "zero2": "DEEPSPEED",
        "zero3": "DEEPSPEED",
    }
    config = load_config_from_file(str(list_builtin_files(ACCELERATE_CONFIG_DIRECTORY)[name]))
    assert config.distributed_type == distributed_types.get(name, "MULTI_GPU")


def test_recipe_is_normalized_and_overridden_by_command_line(tmp_path, monkeypatch):
    monkeypatch.setenv("RECIPE_TEST", "")
    lines = [
        "\ufeffextends: smolvlm-sft",
        "Learning-Rate: 5e-6",
        "save_strategy: no",
        "lora_target_modules: [q_proj, v_proj]",
        "report_to: [tensorboard, wandb]",
        "max_steps: 7",
        "run_name:",
        "env: {RECIPE_TEST: 1}",
    ]
    config = parse_recipe(tmp_path, "\r\n".join(lines), "--max_steps", "3")
    assert (config.learning_rate, config.save_strategy, config.max_steps) == (5e-6, "no", 3)
    assert config.lora_target_modules == ["q_proj", "v_proj"]
    assert config.report_to == ["tensorboard", "wandb"]
    assert config.processor_options == {"do_image_splitting": False}
    assert os.environ["RECIPE_TEST"] == "1"


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("learning_rte: 1", r"mine\.yaml: unrecognized arguments: --learning_rte"),
        ("learning_rate: 0,5", r"mine\.yaml: .*invalid float value: '0,5'"),
        ("seed: 1\nSeed: 2", "line 2: `seed` is set twice"),
        ("- seed", "expected lines of"),
        ("seed: [", "cannot read it as YAML"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: absent", "neither a file nor one of: .*smolvlm-rl"),
        ("trainer: sft", r"a recipe for trainers\.sft"),
        ("load_in_8bit: true", "do not support --load_in_8bit"),
        ("load_in_4bit: true\nuse_peft: false", "needs --use_peft"),
        ("baseline: true", "--num_generations must be above 1"),
        ("num_generations: 3", "a divisor of the global batch size"),
        ("num_generations: 5", r"global batch size \(8\), got 5"),
        ("temperature: 0", "--temperature must be above 0"),
        ("optim: best", "optim"),
    ],
)
def test_invalid_recipe_error_names_cause(recipe, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        parse_recipe(tmp_path, recipe, trainer="reinforce_pp")


def test_launcher_builds_one_command_per_seed():
    arguments = (
        "--config smolvlm-rl --output_dir out --seeds 0 1 2 --accelerate_config ddp --beta 0.1"
    )
    commands = build_launch_commands([*arguments.split(), "--num_processes", "2"])
    assert len(commands) == 3
    for seed, command in enumerate(commands):
        trainer_arguments = command[command.index("trainers.reinforce_pp") + 1 :]
        config = parse_config(TRAINER_CLASSES["reinforce_pp"], [*trainer_arguments, "--use_cpu"])
        assert (config.seed, config.output_dir, config.beta) == (seed, f"out/seed-{seed}", 0.1)
        assert command[command.index("--num_processes") + 1] == "2"
        assert command[command.index("--config_file") + 1].endswith("ddp.yaml")


def test_launcher_lists_files_without_importing_torch():
    command = [sys.executable, "-X", "importtime", "-m", "trainers", "--list"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "smolvlm-dpo" in result.stdout
    assert "torch" not in result.stderr
