"""The result of an alignment: the paper's Table 2, and statistics of each stage's data."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from faithful_core.files import write_atomically, write_outputs
from lmms_faithful.analysis.compare import Comparison
from lmms_faithful.experiments.align.recipe import AlignmentRecipe
from lmms_faithful.experiments.align.revisions import JudgedResponse, PreferencePair
from lmms_faithful.experiments.runner import EvaluationResult
from lmms_faithful.experiments.workers import Weights
from lmms_faithful.reporting.tables import Cell, NumericCell, Table, render_tables

ALIGNMENT_FILE = "alignment.json"

_MAIN_TABLE = "results"  # Table 2
_PRINTED_TABLES = ("claims", "responses", _MAIN_TABLE)


@dataclass(frozen=True)
class EvaluatedModel:
    """A row of Table 2: the base model, or the model after a stage."""

    label: str
    weights: Weights
    evaluation: EvaluationResult


@dataclass(frozen=True)
class Alignment:
    """The result of `align`.

    Attributes:
        directory: The directory of the tables, the figures and `alignment.json`.
        counts: The number of rows with each outcome, for each kind of training data.
        pairs: The preference pairs of each DPO stage, by model label.
        comparison: All models on the evaluation set.
        transfer: The models after the first and the last stage on the transfer set, if any.
    """

    directory: Path
    recipe: AlignmentRecipe
    models: list[EvaluatedModel]
    counts: dict[str, Counter[str]]
    pairs: dict[str, list[PreferencePair]]
    comparison: Comparison
    transfer: Comparison | None

    def build_tables(self) -> list[Table]:
        """Return the tables that the command prints. Table 2 is the last."""
        transfer_tables = [
            replace(table, caption=f"On {self.recipe.transfer}. {table.caption}")
            for table in (self.transfer.build_tables() if self.transfer else ())
            if table.name == _MAIN_TABLE
        ]
        tables_by_name = {table.name: table for table in self.comparison.build_tables()}
        score_tables = [tables_by_name[name] for name in _PRINTED_TABLES if name in tables_by_name]
        return [*self._build_data_tables(), *transfer_tables, *score_tables]

    def collect_notes(self) -> list[str]:
        """Return the comparison's caveats, and a warning per model with truncated responses."""
        return self.comparison.collect_notes() + [
            f"{model.label}: {len(truncated)} of {len(model.evaluation.run.samples):,} responses "
            "were truncated, and may lack their answer. See `evaluation.max_new_tokens`."
            for model in self.models
            if (truncated := model.evaluation.truncated_indices)
        ]

    def save(self) -> None:
        """Write the tables and figures to `directory`, and `alignment.json` last."""
        overwrite = (self.directory / ALIGNMENT_FILE).exists()  # 0.2.0 kept no log of its outputs.
        files = self.comparison.render_files() | render_tables(self._build_data_tables())
        write_outputs(self.directory, files, overwrite=overwrite)
        if self.transfer:
            files = self.transfer.render_files()
            write_outputs(self.directory / "transfer", files, overwrite=overwrite)
        models = {
            model.label: {
                "pretrained": model.weights.model,
                "peft": model.weights.peft,
                "run": str(model.evaluation.run.directory),
            }
            for model in self.models
        }
        record = {"format": 1, "recipe": self.recipe.model_dump(mode="json"), "models": models}
        write_atomically(self.directory / ALIGNMENT_FILE, json.dumps(record, indent=2) + "\n")

    def _build_data_tables(self) -> list[Table]:
        rows: list[list[Cell]] = [
            [data_name, outcome, row_count]
            for data_name, outcome_counts in self.counts.items()
            for outcome, row_count in outcome_counts.most_common()
            if row_count
        ]
        tables = [Table("data", "Training data.", ["Data", "Outcome", "Rows"], rows)]
        if self.pairs:
            tables.append(_build_pair_table(self.pairs))
        return tables


def _build_pair_table(pairs_by_label: dict[str, list[PreferencePair]]) -> Table:
    rows: list[list[Cell]] = []
    for label, pairs in pairs_by_label.items():
        chosen, rejected = [pair.chosen for pair in pairs], [pair.rejected for pair in pairs]
        rows.append([label, "chosen", *_summarize_responses(chosen, rejected)])
        rows.append([label, "rejected", *_summarize_responses(rejected, chosen)])
    return Table(
        "pairs",
        "Preference pairs: means per response, and the number of pairs in which it is longer.",
        ["Model", "Side", "Pairs", "Words", "Claims", "Supported", "Unsupported", "Longer in"],
        rows,
    )


def _summarize_responses(
    responses: Sequence[JudgedResponse], counterparts: Sequence[JudgedResponse]
) -> list[Cell]:
    counts = [
        (response.word_count, response.claims, response.supported, response.unsupported)
        for response in responses
    ]
    means = [NumericCell(fmean(column)) for column in zip(*counts, strict=True)]
    longer_count = sum(
        response.word_count > counterpart.word_count
        for response, counterpart in zip(responses, counterparts, strict=True)
    )
    return [len(responses), *means, longer_count]
