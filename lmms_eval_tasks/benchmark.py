"""The interface of a benchmark. Evaluation, scoring, training and reports use nothing else."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Generic, Protocol

from faithful_core.hashing import hash_json_array
from faithful_core.statistics import Estimate, compute_mean_with_interval
from judges.base import Failure, Usage
from judges.settings import JudgeSettings
from lmms_eval_tasks.data.row import Row, Sample, VerdictT, get_verdict_adapter
from lmms_eval_tasks.metrics import Metric


@dataclass(frozen=True)
class Judgement(Generic[VerdictT]):  # noqa: UP046
    """The result of judging one row.

    Attributes:
        verdict: The benchmark's verdict, or the cause of its absence.
        evidence_columns: What the judge used besides the row. They are stored with the sample.
    """

    verdict: VerdictT | Failure
    evidence_columns: Mapping[str, Any] = field(default_factory=dict)

    @property
    def error(self) -> str | None:
        """The cause of a failure, or None if there is a verdict."""
        return self.verdict.error if isinstance(self.verdict, Failure) else None

    def to_columns(self) -> dict[str, Any]:
        """Serialize the evidence columns and either the verdict's fields or `error`."""
        if isinstance(self.verdict, Failure):
            return {**self.evidence_columns, "error": self.verdict.error}
        adapter = get_verdict_adapter(type(self.verdict))
        return {**self.evidence_columns, **adapter.dump_python(self.verdict, mode="json")}


class Scorer(Protocol[VerdictT]):
    """Applies a benchmark's judges to its rows."""

    @property
    def usage(self) -> Usage:
        """The calls, tokens and cost so far."""

    def describe(self) -> dict[str, Any]:
        """Return every setting that can change a verdict, as `Judge.describe` does."""

    def check(self, rows: Sequence[Row]) -> None:
        """Raise `UserError` before generation if responses to `rows` could not be judged."""

    def judge(self, rows: Sequence[Row]) -> list[Judgement[VerdictT]]:
        """Judge the `response` of each row, in order."""


@dataclass(frozen=True)
class RewardResult:
    """The reward of one response.

    Attributes:
        reward: None if the response could not be scored.
        error: Why `reward` is None.
        refused: Whether the response refuses an answerable question. None if that does not apply.
    """

    reward: float | None
    error: str | None = None
    refused: bool | None = None


RewardRule = Callable[[Row, VerdictT], RewardResult]


@dataclass(frozen=True, kw_only=True)
class Benchmark(Generic[VerdictT]):  # noqa: UP046
    """A benchmark's rows, verdicts, metrics and rewards. Its task YAML files refer to it.

    Attributes:
        name: The value of `score --task`, stored in `run.json`.
        verdict_type: A dataclass. Its fields are the verdict columns of `samples.jsonl`.
        metrics: The metrics in display order, ending with `DIAGNOSTIC_METRICS`.
        protocol_note: How metrics that have a paper's names differ from the paper's protocol. It
            is shown wherever their values are.
        required_columns: The columns that a file of rows must have.
        validate_rows: Checks and normalizes the columns that rows have before generation.
        get_row_identity: Returns what a validated row asks and expects, as JSON that is equal on
            every machine.
        get_image_key: Returns a key that is equal for rows with the same image, or None.
        describe_outcome: Summarizes a judged sample as one of a few fixed phrases.
        create_scorer: Creates the scorer, without loading a model.
        rejudge_at_tolerance: Recomputes a sample's judgement from its stored checks at another
            numeric tolerance. None if the benchmark has no tolerance.
        describe_rejudgement: Returns the judge settings to record for `rejudge_at_tolerance`, given
            the stored settings and the tolerance.
        rewards: The rules that `--reward_funcs` can name. The first is the default.
        default_task: The task whose prompt is used for training rows when no task is named.
        marker_columns: Columns whose values identify a training row as this benchmark's.
        training_defaults: Values of columns that evaluation requires and training rows may omit.
        is_conflict: Returns whether an unvalidated training row has a false premise.
        find_pair_indices: Yields the indices of each conflict row and its paired clean row among
            unvalidated training rows.
        data_variables: The task of each environment variable that names a local copy of a
            dataset. `doctor` checks the data of those that are set.
    """

    name: str
    verdict_type: type[VerdictT]
    metrics: Sequence[Metric[VerdictT]]
    protocol_note: str = ""
    required_columns: Sequence[str] = ()
    validate_rows: Callable[[Sequence[Row]], list[Row]]
    get_row_identity: Callable[[Row], Sequence[Any]]
    get_image_key: Callable[[Row], str | None]
    describe_outcome: Callable[[Sample[VerdictT]], str]
    create_scorer: Callable[[JudgeSettings], Scorer[VerdictT]]
    rejudge_at_tolerance: Callable[[Sample[VerdictT], float], Judgement[VerdictT]] | None = None
    describe_rejudgement: Callable[[Mapping[str, Any], float], dict[str, Any]] = (
        lambda settings, tolerance: {**settings, "tolerance": tolerance}
    )
    rewards: Mapping[str, RewardRule[VerdictT]] = field(default_factory=dict)
    default_task: str
    marker_columns: Sequence[str] = ()
    training_defaults: Mapping[str, Any] = field(default_factory=dict)
    is_conflict: Callable[[Row], bool] = lambda _: False
    find_pair_indices: Callable[[Sequence[Row]], Iterable[tuple[int, int]]] = lambda _: ()
    data_variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def verdict_columns(self) -> list[str]:
        """The names of the fields of `verdict_type`."""
        return [column.name for column in fields(self.verdict_type)]  # type: ignore[arg-type]

    @property
    def required_verdict_columns(self) -> list[str]:
        """The verdict columns that have no default, and so are in the runs of every version."""
        columns = fields(self.verdict_type)  # type: ignore[arg-type]
        return [column.name for column in columns if column.default is MISSING]

    def make_sample(self, row: Row, judgement: Judgement[VerdictT]) -> Sample[VerdictT]:
        """Add `judgement` to `row`. Either `error` or every verdict column is null."""
        columns = dict.fromkeys([*self.verdict_columns, "error"]) | judgement.to_columns()
        verdict = None if isinstance(judgement.verdict, Failure) else judgement.verdict
        return Sample(row.with_columns(**columns), self.verdict_type, verdict)

    def parse_samples(self, rows: Iterable[Row]) -> list[Sample[VerdictT]]:
        """Convert the rows of a `samples.jsonl`. Each verdict is validated on first use."""
        return [Sample(row, self.verdict_type) for row in rows]

    def get_cluster_keys(self, rows: Sequence[Row]) -> list[Hashable]:
        """Return each row's cluster for confidence intervals: its image, or else its index."""
        return [self.get_image_key(row) or index for index, row in enumerate(rows)]

    def compute_metrics(self, samples: Sequence[Sample[VerdictT]]) -> dict[str, Estimate]:
        """Estimate every metric that has at least one observation in `samples`."""
        cluster_keys = self.get_cluster_keys(samples)
        return {
            metric.name: compute_mean_with_interval(
                [observation.value for observation in observations],
                [cluster_keys[observation.row] for observation in observations],
                metric.max_value,
            )
            for metric in self.metrics
            if (observations := list(metric.observe(samples)))
        }

    def hash_rows(self, rows: Sequence[Row]) -> str:
        """Return a hash that is equal for the same rows in the same order."""
        return hash_json_array(map(self.get_row_identity, rows))
