"""Compute rewards for sampled responses, with a benchmark's judges or the user's functions."""

import asyncio
import importlib
import inspect
import math
import runpy
import sys
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from faithful_core.errors import UserError
from faithful_core.reasoning import strip_reasoning
from judges.base import Failure
from judges.settings import read_settings
from lmms_eval_tasks.benchmark import Benchmark, RewardResult, Scorer
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.registry import detect_benchmark, list_benchmarks
from lmms_eval_tasks.scoring import judge_rows
from trainers.data.examples import Example, build_benchmark_rows

_NO_ANSWER_RESULT = RewardResult(-1)


@dataclass(frozen=True)
class Completion:
    """A response: its `text` and token `ids`, and the index of its `example`.

    Attributes:
        is_reference: Whether it is the example's reference answer instead of a sample.
    """

    example: int
    text: str
    ids: Sequence[int]
    is_reference: bool = False


@dataclass
class RewardOutput:
    """The rewards of N completions, and what the reward functions logged.

    Attributes:
        results: Each completion's weighted sum of rewards.
        rewards_by_name: Each function's N rewards, before weighting.
        metrics: The names and values that the functions passed to `log_metric`.
        extra_columns: The N values of each column that the functions passed to `log_extra`.
    """

    results: list[RewardResult] = field(default_factory=list)
    rewards_by_name: dict[str, list[float | None]] = field(default_factory=dict)
    metrics: list[tuple[str, float]] = field(default_factory=list)
    extra_columns: dict[str, list[Any]] = field(default_factory=dict)

    def log_metric(self, name: str, value: float) -> None:
        """Add `value` to the mean that is logged as `name`."""
        self.metrics.append((name, float(value)))

    def log_extra(self, column: str, values: Sequence[Any]) -> None:
        """Add one value per completion to `column` of completions.jsonl."""
        converted = to_jsonable_python(_convert_array(values), fallback=str, inf_nan_mode="null")
        self.extra_columns.setdefault(column, []).extend(converted)


class ScorerPool:
    """One scorer per benchmark, so that rewards and validation share a loaded judge."""

    def __init__(self) -> None:
        self._scorers: dict[str, Scorer[Any]] = {}

    def get_scorer(self, benchmark: Benchmark) -> Scorer[Any]:
        """Return the scorer of `benchmark`, and create it on first use."""
        if benchmark.name not in self._scorers:
            self._scorers[benchmark.name] = benchmark.create_scorer(read_settings(progress=False))
        return self._scorers[benchmark.name]


def list_reward_names() -> list[str]:
    """Return the names of the rewards that the benchmarks declare."""
    return sorted({name for benchmark in list_benchmarks() for name in benchmark.rewards})


def find_reward_benchmark(name: str, *preferred: Benchmark) -> Benchmark | None:
    """Return the first benchmark that declares the reward `name`, starting with `preferred`."""
    candidates = (*preferred, *list_benchmarks())
    return next((benchmark for benchmark in candidates if name in benchmark.rewards), None)


def compute_judge_rewards(
    benchmark: Benchmark, name: str, scorer: Scorer[Any], rows: Sequence[Row]
) -> list[RewardResult]:
    """Judge each validated row's `response` as evaluation does, and apply the reward `name`.

    A response with no answer, because it is empty or ends inside its reasoning, is the policy's
    error and not the judge's. It gets -1 without a call to the judge.
    """
    row_by_index = {
        index: row for index, row in enumerate(rows) if strip_reasoning(row["response"]).strip()
    }
    judgements = judge_rows(scorer, list(row_by_index.values()))
    results = [_NO_ANSWER_RESULT] * len(rows)
    for (index, row), judgement in zip(row_by_index.items(), judgements, strict=True):
        if isinstance(judgement.verdict, Failure):
            results[index] = RewardResult(None, judgement.verdict.error)
        else:
            results[index] = benchmark.rewards[name](row, judgement.verdict)
    return results


class JudgeReward:
    """A reward that a benchmark declares.

    Raises:
        UserError: On construction, if an example is invalid or the judge is unavailable.
    """

    def __init__(
        self, name: str, benchmark: Benchmark, scorer: Scorer[Any], examples: Sequence[Example]
    ) -> None:
        self.name, self._benchmark, self._scorer = name, benchmark, scorer
        self._rows = build_benchmark_rows(benchmark, examples)
        scorer.check(self._rows)

    def compute_rewards(self, completions: Sequence[Completion]) -> list[RewardResult]:
        """Return each completion's reward, or the judge's error."""
        rows = [self._rows[one.example].with_columns(response=one.text) for one in completions]
        return compute_judge_rewards(self._benchmark, self.name, self._scorer, rows)


class CustomReward:
    """A user's function, which is called as in trl."""

    def __init__(self, path: str, examples: Sequence[Example]) -> None:
        self._path = path
        self.name = _split_function_path(path)[1]
        self._function = _import_reward_function(path)
        self._examples = examples
        self._columns = {column for example in examples for column in example.row}

    def call_function(self, completions: Sequence[Completion], **trainer_arguments: Any) -> Any:
        """Return the function's result, which is awaitable if the function is asynchronous.

        A function without `**kwargs` receives only the arguments that it names.
        """
        arguments = self._build_arguments(completions) | trainer_arguments
        signature = inspect.signature(self._function)
        if all(one.kind != one.VAR_KEYWORD for one in signature.parameters.values()):
            arguments = {name: arguments[name] for name in arguments.keys() & signature.parameters}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise UserError(
                f"Cannot call {self._path}: {error}. The rows have the columns "
                f"{', '.join(sorted(self._columns))}."
            ) from None
        return self._function(**arguments)

    def parse_rewards(self, return_value: Any, expected_count: int) -> list[RewardResult]:
        """Validate the function's return value."""
        rewards = _convert_array(return_value)
        if not isinstance(rewards, list | tuple) or len(rewards) != expected_count:
            raise UserError(f"{self._path} must return a list with one reward for each completion.")
        return [self._parse_reward(_convert_array(reward)) for reward in rewards]

    def _build_arguments(self, completions: Sequence[Completion]) -> dict[str, Any]:
        examples = [self._examples[completion.example] for completion in completions]
        return {
            **{name: [example.row.get(name) for example in examples] for name in self._columns},
            "prompts": [example.row.get("prompt") or example.question for example in examples],
            "completions": [
                [{"role": "assistant", "content": completion.text}]
                if isinstance(example.row.get("prompt"), list)
                else completion.text
                for completion, example in zip(completions, examples, strict=True)
            ],
            "completion_ids": [list(completion.ids) for completion in completions],
        }

    def _parse_reward(self, reward: Any) -> RewardResult:
        if reward is None:
            return RewardResult(None)
        if not isinstance(reward, Real) or not math.isfinite(reward):
            raise UserError(f"{self._path} returned {reward!r}. Return a finite number, or None.")
        return RewardResult(float(reward))


class WeightedRewards:
    """The weighted sum of the rewards that `--reward_funcs` names.

    As in trl, a function that returns None does not apply to that completion. A completion has no
    reward if no function applies, or if a judge failed on it.

    Args:
        names: A benchmark's reward, `FILE.py:FUNCTION` or `MODULE.FUNCTION` each. The default is
            the first reward of the examples' benchmark.
        examples: The examples that `Completion.example` indexes.
        weights: One weight per reward. The default is 1.
        scorers: The judges to use, if they are shared.
    """

    def __init__(
        self,
        names: Sequence[str] | None,
        examples: Sequence[Example],
        weights: Sequence[float] | None = None,
        scorers: ScorerPool | None = None,
    ) -> None:
        example_benchmark, scorers = detect_benchmark(examples[0].row), scorers or ScorerPool()
        names = names or list(example_benchmark.rewards)[:1]
        if not names:
            raise UserError(
                f"The benchmark {example_benchmark.name} has no reward. Pass --reward_funcs."
            )
        self._weights = weights or [1.0] * len(names)
        self._rewards: dict[str, JudgeReward | CustomReward] = {}
        for position, name in enumerate(names, 1):
            reward: JudgeReward | CustomReward
            if benchmark := find_reward_benchmark(name, example_benchmark):
                reward = JudgeReward(name, benchmark, scorers.get_scorer(benchmark), examples)
            else:
                reward = CustomReward(name, examples)
            is_duplicate = reward.name in self._rewards
            self._rewards[f"{reward.name}_{position}" if is_duplicate else reward.name] = reward

    def compute_rewards(
        self, completions: Sequence[Completion], trainer_state: Any = None
    ) -> RewardOutput:
        """Call every reward on `completions`. Asynchronous functions run concurrently."""
        output = RewardOutput()
        hooks = {"log_metric": output.log_metric, "log_extra": output.log_extra}
        return_values = {
            name: reward.call_function(completions, trainer_state=trainer_state, **hooks)
            for name, reward in self._rewards.items()
            if isinstance(reward, CustomReward)
        }
        if pending := {
            name: one for name, one in return_values.items() if inspect.isawaitable(one)
        }:
            return_values |= self._event_loop.run_until_complete(_await_values(pending))
        results_by_name = {
            name: reward.parse_rewards(return_values[name], len(completions))
            if isinstance(reward, CustomReward)
            else reward.compute_rewards(completions)
            for name, reward in self._rewards.items()
        }
        for column, values in output.extra_columns.items():
            if len(values) != len(completions):
                raise UserError(
                    f"log_extra({column!r}, ...) needs one value for each of the "
                    f"{len(completions)} completions, got {len(values)}."
                )
        output.results = [*map(self._sum_results, zip(*results_by_name.values(), strict=True))]
        output.rewards_by_name = {
            name: [result.reward for result in results] for name, results in results_by_name.items()
        }
        return output

    @cached_property
    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """One loop for the complete run, because an asynchronous client is bound to its loop."""
        loop = asyncio.new_event_loop()
        weakref.finalize(self, loop.close)
        return loop

    def _sum_results(self, results: Sequence[RewardResult]) -> RewardResult:
        if failures := [result for result in results if result.error is not None]:
            return failures[0]
        terms = [
            weight * result.reward
            for weight, result in zip(self._weights, results, strict=True)
            if result.reward is not None
        ]
        if not terms:
            return RewardResult(None, f"{' and '.join(self._rewards)} returned None")
        refused = next((result.refused for result in results if result.refused is not None), None)
        return RewardResult(math.fsum(terms), refused=refused)


async def _await_values(awaitables: dict[str, Awaitable[Any]]) -> dict[str, Any]:
    return dict(zip(awaitables, await asyncio.gather(*awaitables.values()), strict=True))


def _convert_array(value: Any) -> Any:
    """Convert a tensor or a NumPy value to Python's types, and return anything else unchanged."""
    return value.tolist() if hasattr(value, "tolist") else value


def _split_function_path(path: str) -> tuple[str, str]:
    source, _, function_name = path.rpartition(":" if ":" in path else ".")
    return source, function_name


def _import_reward_function(path: str) -> Callable[..., Any]:
    source, function_name = _split_function_path(path)
    usage = f"Name {', '.join(list_reward_names())}, FILE.py:FUNCTION or MODULE.FUNCTION"
    if not source.strip("."):
        raise UserError(f"--reward_funcs {path}: there is no such reward. {usage}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        is_file = source.endswith(".py")
        namespace = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    except (ImportError, OSError) as error:
        raise UserError(f"--reward_funcs {path}: {error}. {usage}.") from error
    function: Callable[..., Any] | None = namespace.get(function_name)
    if not callable(function):
        raise UserError(f"--reward_funcs {path}: {source} has no function {function_name}.")
    return function
