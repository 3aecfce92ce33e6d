"""Train each method with each seed, and evaluate every model on every test set."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError
from faithful_core.files import lock_directory
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.mmmc.rows import is_conflict
from lmms_eval_tasks.registry import find_task
from lmms_faithful.experiments.recipe import TrainingSpec
from lmms_faithful.experiments.runner import EvaluationJob, ExperimentRunner, print_progress
from lmms_faithful.experiments.study.calibration import fit_threshold, select_calibration_rows
from lmms_faithful.experiments.study.data import HASHED_COLUMNS, TestSet, load_study_data
from lmms_faithful.experiments.study.recipe import BASE_LABEL, PROMPT_LABEL, StudyRecipe
from lmms_faithful.experiments.study.results import ModelResult, Study, StudyModel
from lmms_faithful.experiments.workers import (
    AccelerateWorkers,
    GenerationRequest,
    Weights,
    Workers,
)
from lmms_faithful.run_sources import StrPath
from trainers.records import read_metrics, read_training_record

# The two tasks have the same rows, and differ in their prompt.
_DEFAULT_TASK = "mmmc"


def study(
    config: StrPath,
    *,
    output: StrPath,
    accelerate_config: str | None = None,
    num_processes: int | None = None,
    **overrides: Any,
) -> Study:
    """Run the unfinished steps of a modality conflict study, and compare its methods.

    Args:
        config: A YAML file, or the name of a built-in recipe.
        output: The output directory. Finished steps with equal inputs in it are reused.
        accelerate_config: A file or a built-in config's name. Default: accelerate's default config.
        num_processes: The number of ranks that accelerate starts.
        overrides: Settings that replace the recipe's, such as `seeds=[0]`.

    Raises:
        UserError: The recipe or its data is invalid, or a training failed.
    """
    recipe = StudyRecipe.from_config(str(config), **overrides)
    workers = AccelerateWorkers(recipe, Path(output), accelerate_config, num_processes)
    return run_study(recipe, Path(output), workers)


def run_study(recipe: StudyRecipe, output_directory: Path, workers: Workers) -> Study:
    """Run `recipe` in `output_directory`, with `workers` for training and generation."""
    runner = ExperimentRunner(recipe, output_directory, workers, _DEFAULT_TASK, HASHED_COLUMNS)
    with lock_directory(runner.output_directory):
        print_progress("Data")
        train_rows, test_sets = load_study_data(runner, recipe)
        base = Weights.from_model_name(recipe.model)
        trained = _train_methods(runner, recipe, base, train_rows)
        checkpoints = [
            checkpoint
            for name, method in recipe.training_methods.items()
            for checkpoint in _find_checkpoints(trained[name][0], method.checkpoints)
        ]
        models = [StudyModel(BASE_LABEL, base), StudyModel(PROMPT_LABEL, base)]
        for name, method in recipe.methods.items():
            if method.inference is None:
                models += trained[name]
                continue
            model = StudyModel(name, base, inference=method.inference)
            has_threshold = "self_check_threshold" in method.inference.model_fields_set
            if method.inference.self_check and not has_threshold:
                rows = select_calibration_rows(train_rows, test_sets, recipe.calibration_rows)
                model = _calibrate_self_check(runner, model, rows)
            models.append(model)

        print_progress("Evaluation")
        cases = [(model, test_set) for test_set in test_sets for model in models]
        cases += [(checkpoint, test_sets[0]) for checkpoint in checkpoints]
        evaluations = runner.evaluate_models("runs", _create_jobs(runner, recipe, cases))
        results = [
            ModelResult(model, test_set.name, evaluation)
            for (model, test_set), evaluation in zip(cases, evaluations, strict=True)
        ]
        run_names = [evaluation.run.directory.name for evaluation in evaluations]
        result = Study(runner.get_step_path("results", "study", run_names), recipe, results)
        result.save()
        return result


def _train_methods(
    runner: ExperimentRunner, recipe: StudyRecipe, base: Weights, rows: list[Row]
) -> dict[str, list[StudyModel]]:
    """Return the model of each seed, by method name."""
    models: dict[tuple[str, int], StudyModel] = {}

    def train_method(name: str, seed: int) -> StudyModel:
        if (name, seed) not in models:
            after = recipe.methods[name].after
            initial_weights = train_method(after, seed).weights if after else base
            print_progress(f"{name}, seed {seed}")
            trainer, flags = recipe.resolve_method(name)
            spec = TrainingSpec(trainer, flags | {"seed": seed})
            weights = runner.train_model(_format_step_name(name, seed), spec, initial_weights, rows)
            episodes = _count_episodes(weights.directory)
            last_step = max(episodes)
            if flags.get("load_best_model_at_end"):
                last_step = read_training_record(weights.directory).best_step or last_step
            models[name, seed] = StudyModel(name, weights, seed, episodes[last_step])
        return models[name, seed]

    return {
        name: [train_method(name, seed) for seed in method.seeds or recipe.seeds]
        for name, method in recipe.training_methods.items()
    }


def _count_episodes(training_directory: Path) -> dict[int, int]:
    """Return the number of responses that a training had used, at each of its logged steps."""
    return {
        int(entry["step"]): round(entry["samples"]) for entry in read_metrics(training_directory)
    }


def _calibrate_self_check(
    runner: ExperimentRunner, model: StudyModel, rows: list[Row]
) -> StudyModel:
    """Return `model` with the threshold that best separates the conflicts among `rows`."""
    print_progress(f"{model.label}, threshold")
    data = runner.write_rows("calibration", rows)
    request = GenerationRequest(task=_DEFAULT_TASK, data=data, generation={}, seed=0)
    name = f"{_format_step_name(model.label)}-calibration"
    job = EvaluationJob(name, model.weights, request, rows, model.inference)
    threshold = fit_threshold(runner.compute_premise_probabilities(job), [*map(is_conflict, rows)])
    inference = model.inference.model_copy(update={"self_check_threshold": threshold})
    return replace(model, inference=inference, calibration_row_count=len(rows))


def _find_checkpoints(model: StudyModel, steps: Sequence[int]) -> list[StudyModel]:
    """Return the checkpoints that the training of `model` saved at `steps`."""
    directory = model.weights.directory
    episodes = _count_episodes(directory)
    checkpoints = []
    for step in steps:
        checkpoint_directory = directory / f"checkpoint-{step}"
        if step not in episodes or not checkpoint_directory.is_dir():
            raise UserError(
                f"`methods.{model.label}.checkpoints`: step {step} is not both saved and logged in "
                f"{directory}. Choose a step that is, or delete the directory to train again."
            )
        weights = model.weights.derive_trained(checkpoint_directory)
        checkpoints.append(
            StudyModel(model.label, weights, model.seed, episodes[step], is_checkpoint=True)
        )
    return checkpoints


def _create_jobs(
    runner: ExperimentRunner, recipe: StudyRecipe, cases: Sequence[tuple[StudyModel, TestSet]]
) -> list[EvaluationJob]:
    """Return a job for each model and test set. A test set's file is written at most once."""
    data_paths: dict[str, Path] = {}
    jobs = []
    for model, test_set in cases:
        default_task = test_set.default_task
        task = (
            f"{default_task}_pe" if model.label == PROMPT_LABEL else test_set.task or default_task
        )
        needs_file = test_set.task not in (task, default_task)
        if needs_file and test_set.name not in data_paths:
            file_name = _format_step_name(test_set.name)
            data_paths[test_set.name] = runner.write_rows(file_name, test_set.rows)
        max_new_tokens = recipe.max_new_tokens or find_task(task).generation["max_new_tokens"]
        request = GenerationRequest(
            task=task,
            data=data_paths[test_set.name] if needs_file else None,
            generation={"max_new_tokens": max_new_tokens},
            seed=0,
        )
        name = _format_step_name(model.label, model.seed)
        jobs.append(EvaluationJob(name, model.weights, request, test_set.rows, model.inference))
    return jobs


def _format_step_name(label: str, seed: int | None = None) -> str:
    words = re.findall(r"[a-z0-9]+", label.lower())
    return "-".join(words if seed is None else [*words, f"seed{seed}"]) or "unnamed"
