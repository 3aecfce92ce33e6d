"""Rank submissions among those with the same task, prompt, rows and judge."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from adapters.inference_options import InferenceOptions
from faithful_core.hashing import hash_json
from lmms_eval_tasks.metrics import TRUNCATION_RATE, UNJUDGED_RATE
from lmms_eval_tasks.registry import find_task, find_view
from lmms_eval_tasks.runs import GenerationRecord, Run, RunRecord
from lmms_eval_tasks.view import View
from lmms_faithful.analysis.statistics import (
    ClusteredValues,
    compute_paired_difference,
    is_significant,
)
from lmms_faithful.run_sources import compute_row_keys, get_judge_identity


@dataclass(frozen=True)
class LeaderboardEntry:
    """What ranking needs of a submission, so that its samples need not stay in memory.

    Attributes:
        rows_hash: A hash of the rows that does not depend on their order.
        metric: The name of the metric to rank by.
        observations: The observations of that metric.
    """

    name: str
    record: RunRecord
    rows_hash: str
    metric: str
    observations: ClusteredValues

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Create the entry of a verified submission. Its first headline metric ranks it."""
        view = find_view(run.record.benchmark)
        run = _add_derived_metrics(run, view)
        row_keys = compute_row_keys(view.benchmark, run.samples)
        metric = next((name for name in view.headline if name in run.metrics), UNJUDGED_RATE.name)
        # Clusters are indexed in the order of the row keys, which all entries of a table share.
        cluster_keys = view.benchmark.get_cluster_keys(run.samples)
        index_by_cluster: dict[Hashable, int] = {}
        for row_index in sorted(range(len(row_keys)), key=row_keys.__getitem__):
            index_by_cluster.setdefault(cluster_keys[row_index], len(index_by_cluster))
        observations = ClusteredValues.from_observations(
            view.metrics[metric].observe(run.samples),
            [index_by_cluster[key] for key in cluster_keys],
        )
        return cls(run.directory.name, run.record, hash_row_set(row_keys), metric, observations)

    @property
    def judge_hash(self) -> str:
        """A hash of the judge's name and settings."""
        return hash_json(get_judge_identity(self.record))

    @property
    def outdated_prompt_hash(self) -> str | None:
        """The hash of the task prompt that was used, unless that is the current prompt."""
        generation = self.record.generation
        if generation is None or generation.prompt_hash == find_task(self.record.task).prompt_hash:
            return None
        return generation.prompt_hash

    @property
    def notes(self) -> list[str]:
        """Caveats to display with the entry, such as changed generation settings."""
        if self.record.generation is None:
            notes = ["responses generated elsewhere, prompt unknown"]
        else:
            notes = _list_changed_settings(self.record.task, self.record.generation)
        if self.outdated_prompt_hash:
            notes.append("an earlier version's prompt")
        for metric, description in ((UNJUDGED_RATE, "unjudged"), (TRUNCATION_RATE, "truncated")):
            if (rate := self.record.metrics.get(metric.name)) and rate.value:
                percent = f"{rate.value:.2g}" if rate.value < 10 else f"{rate.value:.0f}"
                notes.append(f"{percent}% of rows {description}")
        return [*notes, *find_view(self.record.benchmark).find_warnings(self.record)]


@dataclass(frozen=True)
class RankedEntry:
    """An entry with its rank: 1 plus the number of entries that are significantly better."""

    entry: LeaderboardEntry
    rank: int
    tied: bool


@dataclass(frozen=True)
class LeaderboardTable:
    """Entries with the same task, prompt, rows and judge, in order of rank."""

    view: View
    rows: list[RankedEntry]

    @property
    def top_entry(self) -> LeaderboardEntry:
        """The first entry. Its task, rows, judge and ranking metric are those of the table."""
        return self.rows[0].entry

    @property
    def dataset_names(self) -> list[str]:
        """The names that the entries give to their dataset."""
        return sorted({row.entry.record.dataset.name for row in self.rows})

    @property
    def metric_names(self) -> list[str]:
        """The columns: the headline metrics and the view's first table, if an entry has them."""
        main_table = next(iter(self.view.tables.values()), ())
        return [
            name
            for name in dict.fromkeys([*self.view.headline, *main_table])
            if any(name in row.entry.record.metrics for row in self.rows)
        ]


def hash_row_set(row_keys: Iterable[str]) -> str:
    """Return a hash of `row_keys` that does not depend on their order."""
    return hash_json(sorted(row_keys))


def build_leaderboard_tables(entries: Iterable[LeaderboardEntry]) -> list[LeaderboardTable]:
    """Group comparable entries and rank each group. Tables are sorted by task, largest first."""
    groups = defaultdict(list)
    for entry in entries:
        conditions = entry.outdated_prompt_hash, entry.rows_hash, entry.judge_hash, entry.metric
        groups[entry.record.task, conditions].append(entry)
    ordered = sorted(groups.values(), key=lambda group: (group[0].record.task, -len(group)))
    return [_rank_entries(group) for group in ordered]


def _add_derived_metrics(run: Run, view: View) -> Run:
    """Return `run` with the metrics that its version lacked, where its samples determine them."""
    samples = list(map(view.add_derived_columns, run.samples))
    if samples == run.samples:
        return run
    metrics = view.benchmark.compute_metrics(samples) | run.metrics
    return replace(run, record=run.record.model_copy(update={"metrics": metrics}), samples=samples)


def _rank_entries(entries: Sequence[LeaderboardEntry]) -> LeaderboardTable:
    view = find_view(entries[0].record.benchmark)
    metric = view.metrics[entries[0].metric]
    ordered = sorted(
        entries, key=lambda entry: entry.observations.mean, reverse=metric.higher_is_better
    )
    ranks = []
    for index, entry in enumerate(ordered):
        differences = (
            compute_paired_difference([entry.observations], [other.observations], metric.max_value)
            for other in ordered[:index]
        )
        ranks.append(1 + sum(map(is_significant, differences)))
    rows = [
        RankedEntry(entry, rank, tied=ranks.count(rank) > 1)
        for entry, rank in zip(ordered, ranks, strict=True)
    ]
    return LeaderboardTable(view, sorted(rows, key=lambda row: row.rank))


def _list_changed_settings(task: str, generation: GenerationRecord) -> list[str]:
    """Return `name=value` for each requested setting or inference option that was changed."""
    effective = generation.effective_settings or {}
    option_defaults = InferenceOptions().model_dump()
    defaults = {**option_defaults, **find_task(task).generation}
    settings = {name: effective.get(name, value) for name, value in generation.settings.items()}
    settings |= {name: effective[name] for name in option_defaults if name in effective}
    return [f"{name}={value}" for name, value in settings.items() if defaults.get(name) != value]
