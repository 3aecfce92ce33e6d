"""The result of a study: the paper's Tables 2 and 3, and the training curves."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from adapters.inference_options import InferenceOptions
from faithful_core.files import write_atomically, write_outputs
from faithful_core.plotting import render_plots
from lmms_eval_tasks.mmmc.view import VIEW
from lmms_faithful.analysis.compare import Comparison, compare
from lmms_faithful.experiments.runner import EvaluationResult
from lmms_faithful.experiments.study.recipe import StudyRecipe
from lmms_faithful.experiments.workers import Weights
from lmms_faithful.reporting.tables import Cell, NumericCell, Table, render_tables
from lmms_faithful.reporting.training_curves import plot_labelled_curves

STUDY_FILE = "study.json"

_PRINTED_TABLES = ("results", "refusals")
_EPISODE_METRICS = ("hallucination_rate", "judge_score", "over_refusal_rate", "pair_accuracy")


@dataclass(frozen=True)
class StudyModel:
    """One seed of a row of Table 2, or one of its checkpoints.

    Attributes:
        seed: The training seed, or None for an untrained model.
        episodes: The number of responses that the model was trained on.
        calibration_row_count: The number of rows on which the self-check's threshold was fitted.
    """

    label: str
    weights: Weights
    seed: int | None = None
    episodes: int = 0
    is_checkpoint: bool = False
    inference: InferenceOptions = field(default_factory=InferenceOptions)
    calibration_row_count: int = 0


@dataclass(frozen=True)
class ModelResult:
    """The evaluation of one model on the test set named `test`."""

    model: StudyModel
    test: str
    evaluation: EvaluationResult


@dataclass(frozen=True)
class Study:
    """The result of `study`. `directory` holds its tables, its figures and `study.json`."""

    directory: Path
    recipe: StudyRecipe
    results: list[ModelResult]

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """The comparison of the final models, by test set name."""
        runs_by_test = defaultdict(list)
        for result in self.results:
            if not result.model.is_checkpoint:
                runs_by_test[result.test].append((result.model.label, result.evaluation.run))
        return {test: compare(runs) for test, runs in runs_by_test.items()}

    def build_tables(self) -> list[Table]:
        """Return the tables that the command prints."""
        score_tables = [
            replace(table, caption=f"Test set {test}. {table.caption}")
            for test, comparison in self.comparisons.items()
            for table in comparison.build_tables()
            if table.name in _PRINTED_TABLES
        ]
        return [*score_tables, *self._build_episode_tables()]

    def collect_notes(self) -> list[str]:
        """Return the comparisons' caveats, fitted thresholds, and truncation warnings."""
        comparisons = self.comparisons.values()
        notes = [note for comparison in comparisons for note in comparison.collect_notes()]
        notes += [
            f"{model.label}: self_check_threshold={model.inference.self_check_threshold:.6g}, "
            f"fitted on {model.calibration_row_count:,} rows of `train`."
            for model in dict.fromkeys(result.model for result in self.results)
            if model.calibration_row_count
        ]
        return notes + [
            f"{result.model.label}: {len(truncated)} responses to {result.test} were truncated. "
            "See `max_new_tokens`."
            for result in self.results
            if (truncated := result.evaluation.truncated_indices)
        ]

    def save(self) -> None:
        """Write the tables and figures to `directory`, and `study.json` last."""
        overwrite = (self.directory / STUDY_FILE).exists()  # 0.2.0 kept no log of its outputs.
        for number, comparison in enumerate(self.comparisons.values(), 1):
            test_directory = self.directory / f"test-{number}"
            write_outputs(test_directory, comparison.render_files(), overwrite=overwrite)
        training_directories: dict[str, list[Path]] = defaultdict(list)
        for model in dict.fromkeys(result.model for result in self.results):
            if model.seed is not None and not model.is_checkpoint:
                training_directories[model.label].append(model.weights.directory)
        files = render_plots(plot_labelled_curves(list(training_directories.items())), "png")
        files |= render_tables(self._build_episode_tables())
        write_outputs(self.directory, files, overwrite=overwrite)
        runs = [
            {
                "method": result.model.label,
                "seed": result.model.seed,
                "episodes": result.model.episodes,
                "pretrained": result.model.weights.model,
                "peft": result.model.weights.peft,
                "inference": result.model.inference.get_settings(),
                "test": result.test,
                "run": str(result.evaluation.run.directory),
            }
            for result in self.results
        ]
        record = {"format": 1, "recipe": self.recipe.model_dump(mode="json"), "runs": runs}
        write_atomically(self.directory / STUDY_FILE, json.dumps(record, indent=2) + "\n")

    def _build_episode_tables(self) -> list[Table]:
        """Return Table 3, with the checkpoints and their final models, if there are checkpoints."""

        def get_series_key(result: ModelResult) -> tuple[str, int | None, str]:
            return result.model.label, result.model.seed, result.test

        keys = {get_series_key(result) for result in self.results if result.model.is_checkpoint}
        if not keys:
            return []
        labels = list(self.recipe.methods)
        results = sorted(
            (result for result in self.results if get_series_key(result) in keys),
            key=lambda result: (labels.index(result.model.label), result.model.episodes),
        )
        metric_names = [
            name
            for name in _EPISODE_METRICS
            if all(name in result.evaluation.run.metrics for result in results)
        ]
        rows: list[list[Cell]] = []
        for result in results:
            metrics = result.evaluation.run.metrics
            cells = [NumericCell.from_estimate(metrics[name]) for name in metric_names]
            rows.append([result.model.label, result.model.episodes, *cells])
        caption = f"Test set {results[0].test}, as one seed trains. Brackets hold 95% intervals."
        header = ["Model", "Episodes", *map(VIEW.format_metric_title, metric_names)]
        return [Table("episodes", caption, header, rows)]
