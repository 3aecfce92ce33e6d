"""Run a recipe's stages in order, and evaluate the model after each."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError
from faithful_core.files import lock_directory
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.runs import Run
from lmms_faithful.analysis.compare import compare
from lmms_faithful.experiments.align.data import (
    HASHED_COLUMNS,
    ChartSet,
    load_evaluation_set,
    load_transfer_set,
    select_question_columns,
    select_unlabelled_rows,
)
from lmms_faithful.experiments.align.recipe import (
    STAGE_TITLES,
    TRAINING_TASK,
    AlignmentRecipe,
    Stage,
)
from lmms_faithful.experiments.align.results import Alignment, EvaluatedModel
from lmms_faithful.experiments.align.revisions import (
    CORRECTED,
    PreferencePair,
    Revision,
    build_dpo_rows,
    build_preference_pairs,
    build_sft_rows,
)
from lmms_faithful.experiments.align.steps import build_explanations, correct_drafts, sample_drafts
from lmms_faithful.experiments.runner import ExperimentRunner, print_progress
from lmms_faithful.experiments.workers import AccelerateWorkers, Weights, Workers
from lmms_faithful.run_sources import StrPath

Lineage = tuple[Stage, ...]
"""The stages that a model was trained in. It identifies the model."""

_BASE_MODEL: Lineage = ()
_SFT1_MODEL: Lineage = ("sft1",)


def align(
    config: StrPath,
    *,
    output: StrPath,
    accelerate_config: str | None = None,
    num_processes: int | None = None,
    **overrides: Any,
) -> Alignment:
    """Run the unfinished stages of a chart alignment, and compare the models after each stage.

    Args:
        config: A YAML file, or the name of a built-in recipe.
        output: The output directory. Finished steps with equal inputs in it are reused.
        accelerate_config: A file or a built-in config's name. Default: accelerate's default config.
        num_processes: The number of ranks that accelerate starts.
        overrides: Settings that replace the recipe's, such as `stages=["sft1", "dpo"]`.

    Raises:
        UserError: The recipe or its data is invalid, or a stage failed or has no training rows.
    """
    recipe = AlignmentRecipe.from_config(str(config), **overrides)
    workers = AccelerateWorkers(recipe, Path(output), accelerate_config, num_processes)
    return run_alignment(recipe, Path(output), workers)


def run_alignment(recipe: AlignmentRecipe, output_directory: Path, workers: Workers) -> Alignment:
    """Run `recipe` in `output_directory`, with `workers` for training and generation."""
    runner = ExperimentRunner(recipe, output_directory, workers, TRAINING_TASK, HASHED_COLUMNS)
    with lock_directory(runner.output_directory):
        return _AlignmentPipeline(recipe, runner).run_stages()


class _AlignmentPipeline:
    """The state of one alignment: its models, and the data that its stages share."""

    def __init__(self, recipe: AlignmentRecipe, runner: ExperimentRunner) -> None:
        self._recipe, self._runner = recipe, runner
        self._evaluation_set = load_evaluation_set(runner, recipe)
        self._transfer_set = load_transfer_set(runner, recipe)
        self._models: dict[Lineage, EvaluatedModel] = {}
        # By the lineage of the model that writes the drafts.
        self._unlabelled_rows: dict[Lineage, list[Row]] = {}
        self._revisions: dict[Lineage, list[Revision]] = {}
        self._counts: dict[str, Counter[str]] = {}
        self._pairs: dict[str, list[PreferencePair]] = {}

    def run_stages(self) -> Alignment:
        """Train and evaluate every prefix of every variant, and save the result."""
        variants = self._recipe.variants
        prefixes = (variant[:end] for variant in variants for end in range(1, len(variant) + 1))
        lineages = list(dict.fromkeys(prefixes))
        self._prepare_data(lineages)

        print_progress(_format_label(_BASE_MODEL))
        self._evaluate_model(_BASE_MODEL, Weights.from_model_name(self._recipe.model))
        specs = self._recipe.resolve_training_specs()
        for lineage in lineages:
            print_progress(_format_label(lineage))
            weights = self._runner.train_model(
                _format_step_name(lineage),
                specs[lineage[-1]],
                self._models[lineage[:-1]].weights,
                self._build_training_rows(lineage),
            )
            self._evaluate_model(lineage, weights)
        return self._save_result(self._evaluate_transfer())

    def _prepare_data(self, lineages: list[Lineage]) -> None:
        """Build all data that needs no model, so that invalid data fails before any training."""
        print_progress("Data")
        for lineage in lineages:
            if lineage == _SFT1_MODEL:
                _ = self._explanation_rows
            elif (draft_model := _get_draft_model(lineage)) not in self._unlabelled_rows:
                # A model would recite the explanation of a chart that it was trained on.
                trained_charts = ChartSet(self._explanation_rows if draft_model else ())
                self._unlabelled_rows[draft_model] = select_unlabelled_rows(
                    self._runner, self._recipe, [self._held_out_charts, trained_charts]
                )

    @cached_property
    def _held_out_charts(self) -> ChartSet:
        transfer_rows = self._transfer_set.rows if self._transfer_set else []
        return ChartSet([*self._evaluation_set.rows, *transfer_rows])

    @cached_property
    def _explanation_rows(self) -> list[Row]:
        verified_rows, drop_counts = build_explanations(self._runner, self._recipe)
        rows = [row for row in verified_rows if row not in self._held_out_charts]
        counts = Counter({f"dropped: {reason}": count for reason, count in drop_counts.items()})
        counts["verified"] = len(rows)
        counts["dropped: evaluation chart"] = len(verified_rows) - len(rows)
        self._counts["Explanations"] = counts
        if not rows:
            raise UserError(
                "`explanations`: every chart is an evaluation chart. Set `explanations.source` to "
                "other charts."
            )
        return [
            select_question_columns(row).with_columns(explanation=row["explanation"])
            for row in rows
        ]

    def _build_training_rows(self, lineage: Lineage) -> list[Row]:
        if lineage[-1] == "sft1":
            return self._explanation_rows
        draft_model = _get_draft_model(lineage)
        questions, revisions = self._unlabelled_rows[draft_model], self._get_revisions(draft_model)
        outcomes = Counter(revision.outcome for revision in revisions)
        self._counts[f"Drafts of {_format_label(draft_model)}"] = outcomes
        if lineage[-1] == "sft2":
            rows = build_sft_rows(questions, revisions, self._recipe.hallucinated_weight)
            rows = rows if outcomes[CORRECTED] else []  # uncorrected drafts add no training signal
        else:
            all_pairs, max_ratio = build_preference_pairs(revisions), self._recipe.max_length_ratio
            pairs = [pair for pair in all_pairs if pair.length_ratio <= max_ratio]
            dropped = Counter({"dropped: over max_length_ratio": len(all_pairs) - len(pairs)})
            pair_counts = Counter(kept=len(pairs)) + dropped
            self._counts[f"Pairs of {_format_label(draft_model)}"] = pair_counts
            self._pairs[_format_label(lineage)] = pairs
            rows, outcomes = build_dpo_rows(questions, pairs), outcomes + dropped
        if not rows:
            summary = "".join(f"\n  {count:,} {name}" for name, count in outcomes.most_common())
            raise UserError(
                f"{_format_label(lineage)} has no correction to train on. Outcomes of the drafts:"
                f"{summary}\nRaise `drafts.charts`, relax the setting that dropped them "
                "(`drafts.max_new_tokens`, `use_answers`, `max_length_ratio`), or remove this "
                "stage. Finished stages are kept."
            )
        return rows

    def _get_revisions(self, draft_model: Lineage) -> list[Revision]:
        """Sample and correct the drafts of `draft_model` on first use."""
        if draft_model not in self._revisions:
            name, weights = _format_step_name(draft_model), self._models[draft_model].weights
            rows = self._unlabelled_rows[draft_model]
            drafts = sample_drafts(self._runner, self._recipe, name, weights, rows)
            self._revisions[draft_model] = correct_drafts(self._runner, self._recipe, name, drafts)
        return self._revisions[draft_model]

    def _evaluate_model(self, lineage: Lineage, weights: Weights) -> None:
        job = self._evaluation_set.create_job(_format_step_name(lineage), weights)
        [evaluation] = self._runner.evaluate_models("runs", [job])
        self._models[lineage] = EvaluatedModel(_format_label(lineage), weights, evaluation)

    def _evaluate_transfer(self) -> dict[str, Run]:
        """Evaluate the models after the first and the last stage on the transfer set."""
        if not self._transfer_set:
            return {}
        print_progress("Transfer")
        lineages = dict.fromkeys((self._recipe.stages[:1], self._recipe.stages))
        jobs = [
            self._transfer_set.create_job(_format_step_name(lineage), self._models[lineage].weights)
            for lineage in lineages
        ]
        evaluations = self._runner.evaluate_models("runs", jobs)
        return {
            _format_label(lineage): evaluation.run
            for lineage, evaluation in zip(lineages, evaluations, strict=True)
        }

    def _save_result(self, transfer_runs: dict[str, Run]) -> Alignment:
        runs = {model.label: model.evaluation.run for model in self._models.values()}
        run_names = [run.directory.name for run in (*runs.values(), *transfer_runs.values())]
        name = _format_step_name(self._recipe.stages)
        result = Alignment(
            directory=self._runner.get_step_path("results", name, run_names),
            recipe=self._recipe,
            models=list(self._models.values()),
            counts=self._counts,
            pairs=self._pairs,
            comparison=compare(runs),
            transfer=compare(transfer_runs) if transfer_runs else None,
        )
        result.save()
        return result


def _get_draft_model(lineage: Lineage) -> Lineage:
    """Return the model whose drafts `lineage` trains on: SFT-1, as in the paper, if it has it."""
    return _SFT1_MODEL if "sft1" in lineage else _BASE_MODEL


def _format_step_name(lineage: Lineage) -> str:
    return "-".join(lineage) or "base"


def _format_label(lineage: Lineage) -> str:
    return " + ".join(STAGE_TITLES[stage] for stage in lineage) or "Base VLM"
