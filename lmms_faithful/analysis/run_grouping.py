"""Group runs into the entries of a comparison: one per model, with its seeds and judges."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from faithful_core.errors import UserError
from faithful_core.hashing import hash_json
from faithful_core.statistics import Estimate
from lmms_eval_tasks.runs import Run
from lmms_faithful.reporting.tables import NumericCell
from lmms_faithful.run_sources import get_judge_identity, get_model_name, match_row_indices

Trial = dict[str, Run]
"""The runs that judged one set of responses, by judge label."""

_SEED_PATTERN = re.compile(r"[/_.-]?(?<![a-z])seed[_=-]?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class ComparisonEntry:
    """A row of the comparison tables, with one trial per seed."""

    label: str
    trials: list[Trial]

    @property
    def judges(self) -> list[str]:
        """The judge labels, which are the same in every trial."""
        return list(self.trials[0])

    @property
    def legend_label(self) -> str:
        """The label in a figure, which also says what the error bars show."""
        seed_count = len(self.trials)
        error_bars = f"SD of {seed_count} seeds" if seed_count > 1 else "95% interval"
        return f"{self.label} ({error_bars})"

    @property
    def first_run(self) -> Run:
        """The run of the first seed under the first judge."""
        return _get_first_run(self.trials[0])

    def get_runs(self, judge: str) -> list[Run]:
        """Return each seed's run under `judge`."""
        return [trial[judge] for trial in self.trials if judge in trial]

    def aggregate_metric(self, metric: str, judge: str) -> NumericCell | None:
        """Return one run's value and interval, or the mean and standard deviation over seeds.

        The result is None unless every seed has the metric.
        """
        runs = self.get_runs(judge)
        if not runs or any(metric not in run.metrics for run in runs):
            return None
        return NumericCell.from_seeds([run.metrics[metric] for run in runs])

    def compute_error_bar(self, metric: str, judge: str) -> Estimate | None:
        """Return `aggregate_metric` with bounds: the interval, or the mean plus and minus 1 SD."""
        cell, runs = self.aggregate_metric(metric, judge), self.get_runs(judge)
        if cell is None:
            return None
        if cell.sd is None:
            return runs[0].metrics[metric]
        low, high = cell.value - cell.sd, cell.value + cell.sd
        return Estimate(value=cell.value, low=low, high=high, n=len(runs))


def group_runs(named_runs: Sequence[tuple[str | None, Run]]) -> list[ComparisonEntry]:
    """Group runs into entries with distinct labels.

    Runs with the same name are the seeds of one entry. Unnamed runs are grouped if they differ
    only in their seed.

    Raises:
        UserError: The seeds of an entry have different rows or different judges.
    """
    judges = _label_judges([run for _, run in named_runs])
    groups: dict[tuple[str | None, str], list[tuple[str, Run]]] = defaultdict(list)
    for (name, run), judge in zip(named_runs, judges, strict=True):
        groups[name, "" if name else _get_configuration_key(run)].append((judge, run))
    entries = []
    for (name, _), judged_runs in groups.items():
        trials = _group_into_trials(judged_runs)
        models = [get_model_name(_get_first_run(trial)) for trial in trials]
        if name or _has_distinct_seeds(trials):
            label = name or _SEED_PATTERN.sub("", models[0]) or "seeds"
            entries.append(ComparisonEntry(label, trials))
        else:
            entries += map(ComparisonEntry, models, ([trial] for trial in trials))
    for entry in entries:
        _check_seeds(entry)
    return list(_disambiguate_labels(entries))


def _get_first_run(trial: Trial) -> Run:
    return next(iter(trial.values()))


def _get_configuration_key(run: Run) -> str:
    """Return a key for everything that determines the responses, except the seeds."""
    record = run.record
    generation = record.generation and record.generation.dump_request(with_seed=False)
    key = json.dumps([record.task, record.model, generation, record.samples])
    return _SEED_PATTERN.sub("", key)


def _get_seed_key(run: Run) -> tuple[str | None, int | None]:
    """Return the model name, which has the training seed (`out/rl/seed-1`), and lmms-eval's."""
    return run.record.model, run.record.generation.seed if run.record.generation else None


def _group_into_trials(judged_runs: Sequence[tuple[str, Run]]) -> list[Trial]:
    """Put runs of the same responses under different judges into one trial."""
    keyed_trials: list[tuple[str, Trial]] = []
    for judge, run in judged_runs:
        responses = [sample["response"] for sample in run.samples]
        key = hash_json(_get_seed_key(run), run.record.dataset.rows_hash, responses)
        for trial_key, trial in keyed_trials:
            if trial_key == key and judge not in trial:
                trial[judge] = run
                break
        else:
            keyed_trials.append((key, {judge: run}))
    return [trial for _, trial in keyed_trials]


def _has_distinct_seeds(trials: Sequence[Trial]) -> bool:
    return 1 < len(trials) == len({_get_seed_key(_get_first_run(trial)) for trial in trials})


def _check_seeds(entry: ComparisonEntry) -> None:
    for trial in entry.trials[1:]:
        run = _get_first_run(trial)
        match_row_indices(entry.first_run, run)
        if set(trial) != set(entry.judges):
            raise UserError(
                f"Cannot aggregate the seeds of {entry.label}: their judges differ. "
                f"{entry.first_run.directory} has {' and '.join(entry.judges)}, and "
                f"{run.directory} has {' and '.join(trial)}. Score every seed with each judge: "
                "`lmms-faithful score RUN --judge NAME`."
            )


def _label_judges(runs: Sequence[Run]) -> list[str]:
    """Return each run's judge name, with the settings that vary among judges of that name."""
    identities = [get_judge_identity(run.record) for run in runs]

    def format_label(identity: dict[str, object]) -> str:
        same_name = [other for other in identities if other["judge"] == identity["judge"]]
        varying_settings = [
            f"{name} {value if isinstance(value, float) else hash_json(value)[:6]}"
            for name, value in identity.items()
            if any(name not in other or other[name] != value for other in same_name)
        ]
        return ", ".join([str(identity["judge"]), *varying_settings])

    return [format_label(identity) for identity in identities]


def _disambiguate_labels(entries: Sequence[ComparisonEntry]) -> Iterator[ComparisonEntry]:
    """Suffix each duplicate label with the first unique one of task, directory and position."""
    label_counts = Counter(entry.label for entry in entries)
    candidates = [
        (entry, (entry.first_run.record.task, entry.first_run.directory.name, str(position)))
        for position, entry in enumerate(entries, 1)
    ]
    suffix_counts = Counter(
        (entry.label, suffix) for entry, suffixes in candidates for suffix in set(suffixes)
    )
    for entry, suffixes in candidates:
        if label_counts[entry.label] == 1:
            yield entry
        else:
            unique = (suffix for suffix in suffixes if suffix_counts[entry.label, suffix] == 1)
            yield replace(entry, label=f"{entry.label} ({next(unique, suffixes[-1])})")
