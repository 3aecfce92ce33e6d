"""The benchmarks' rewards as reward functions for trl's trainers."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from faithful_core.errors import InvalidArgumentError, UserError
from judges.settings import read_settings
from lmms_eval_tasks.benchmark import Benchmark, Scorer
from lmms_eval_tasks.data.readers import convert_records_to_rows
from lmms_eval_tasks.data.row import Row
from trainers.rl.rewards import compute_judge_rewards, find_reward_benchmark, list_reward_names

TextOrMessages = str | Sequence[Mapping[str, Any]]

logger = logging.getLogger(__name__)


def make_reward(name: str, *, judge: str | None = None) -> "TrlReward":
    """Return a reward function for `reward_funcs` of trl's `GRPOTrainer` or `RLOOTrainer`.

    It reads the dataset columns that the trainers of this package read, and keeps its judge loaded.

    Args:
        name: `consistency`, `stance` or `chart_faithfulness`.
        judge: `local` or a litellm model. The default is `FAITHFUL_JUDGE`.

    Raises:
        UserError: There is no such reward, or the judge is unavailable.
    """
    benchmark = find_reward_benchmark(name)
    if benchmark is None:
        names = ", ".join(list_reward_names())
        raise InvalidArgumentError("name", f"must be one of {names}, got {name!r}.")
    scorer = benchmark.create_scorer(read_settings(judge=judge, progress=False))
    scorer.check([])
    return TrlReward(name, benchmark, scorer)


class TrlReward:
    """A benchmark's reward with trl's calling convention. trl logs it under its `__name__`."""

    def __init__(self, name: str, benchmark: Benchmark, scorer: Scorer[Any]) -> None:
        self.__name__ = name
        self._benchmark = benchmark
        self._scorer = scorer

    def __call__(
        self,
        prompts: Sequence[TextOrMessages] | None = None,
        completions: Sequence[TextOrMessages] = (),
        **columns: Any,
    ) -> list[float | None]:
        """Return each completion's reward, or None if its row is invalid or the judge failed.

        Args:
            prompts: Texts or conversations. The last user message is the default `question`.
            completions: Texts or conversations. The last assistant message is judged.
            **columns: One list per dataset column. Any other value is ignored.
        """
        rows, errors = {}, []
        for index, completion in enumerate(completions):
            record = {
                name: values[index]
                for name, values in columns.items()
                if isinstance(values, list | tuple) and len(values) == len(completions)
            }
            if prompts and not record.get("question"):
                record["question"] = _get_last_text(prompts[index], "user")
            try:
                row = self._validate_record(record)
            except UserError as error:
                errors.append(str(error))
            else:
                rows[index] = row.with_columns(response=_get_last_text(completion, "assistant"))
        results = compute_judge_rewards(
            self._benchmark, self.__name__, self._scorer, list(rows.values())
        )
        errors += [result.error for result in results if result.error]
        if errors:
            message = "The %s reward is None for %d of %d completions. The first cause: %s"
            logger.warning(message, self.__name__, len(errors), len(completions), errors[0])
        rewards = {
            index: float(result.reward)
            for index, result in zip(rows, results, strict=True)
            if result.reward is not None
        }
        return [rewards.get(index) for index in range(len(completions))]

    def _validate_record(self, record: dict[str, Any]) -> Row:
        record.pop("completion_ids", None)
        images = record.pop("images", None)
        if images and record.get("image") is None:
            record["image"] = images[0]
        [row] = convert_records_to_rows([record])
        columns = {**self._benchmark.training_defaults, **row}
        return self._benchmark.validate_rows([Row(columns, "dataset row")])[0]


def _get_last_text(conversation: TextOrMessages, role: str) -> str:
    """Return the text of the last message with `role`, or `conversation` itself if it is text."""
    if isinstance(conversation, str):
        return conversation
    contents = [message.get("content") for message in conversation if message["role"] == role]
    content = (contents[-1] if contents else None) or ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")
