"""The lmms-eval task class of all our YAML files."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import datasets
from lmms_eval.api.reasoning import parse_reasoning_tags_config, strip_reasoning_tags
from lmms_eval.api.task import ConfigurableMessagesTask, ConfigurableTask
from PIL.Image import Image

from faithful_core.distributed import gather_and_run_on_main_process
from faithful_core.errors import UserError
from faithful_core.exit_handling import exit_on_error_under_lmms_eval
from faithful_core.files import ensure_writable_directory
from faithful_core.images import open_image
from faithful_core.reasoning import THINK_DELIMITERS
from faithful_core.redaction import redact_secrets
from judges.settings import read_settings
from lmms_eval_tasks.evaluation import Evaluation, hash_row_images
from lmms_eval_tasks.integration.generation import GenerationInterceptor, TaskGenerator
from lmms_eval_tasks.integration.invocation import get_current_invocation
from lmms_eval_tasks.integration.outputs import BackendOutput, get_attached_output
from lmms_eval_tasks.integration.reasoning_budget import is_plain_answer
from lmms_eval_tasks.integration.sharding import SHARD_KEY_FIELD, patch_doc_sharding
from lmms_eval_tasks.registry import TaskSpec
from lmms_eval_tasks.responses import FinishReason, Response, mark_unfinished_reasoning
from lmms_eval_tasks.runs import GenerationRecord
from lmms_eval_tasks.self_judging import check_judge_server
from lmms_eval_tasks.summary import format_metric_table

Doc = dict[str, Any]
RowScores = dict[str, dict[str, Any]]
"""What one row contributes to each metric, in the format of lmms-eval's sample logs."""

_PLUGIN_CONFIG_KEYS = ("class", "benchmark", "load_split")
# Part of the response cache's key. Version 1 cached failed requests and had no finish reasons.
_TASK_VERSION = 2


class _TaskResults(NamedTuple):
    scores_by_row: dict[int, RowScores]
    metric_values: dict[str, float]


class JudgedTask(ConfigurableMessagesTask):  # type: ignore[misc]
    """Judges all responses at once, on rank 0, between generation and `process_results`.

    Its docs hold a row index in place of the image. Public methods without a docstring are
    lmms-eval's hooks.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self._prepared_for: tuple[range, bool] | None = None
        self._results: _TaskResults | None = None
        self.metric_table: str | None = None
        """The formatted metrics of the last scored run. Only rank 0 has them."""
        with exit_on_error_under_lmms_eval():
            self._spec = TaskSpec.from_config(config)
            self._split = self._spec.load_rows("test")
            # The response cache's key hashes the config, so the config must change with the images
            # and must not change with the judge.
            metadata = {"version": _TASK_VERSION, "images": hash_row_images(self._split.rows)}
            stock_config = {key: config[key] for key in config if key not in _PLUGIN_CONFIG_KEYS}
            fixed_config = {"test_split": "test", "cluster_key": "image", "metric_list": []}
            super().__init__(config={**stock_config, **fixed_config, "metadata": metadata})

    def download(self, dataset_kwargs: object = None) -> None:
        rows = self._split.rows
        image_indices: dict[str, int] = {}
        docs = {
            "row": range(len(rows)),
            "prompt": [self._spec.render_prompt(row) for row in rows],
            "answer": [str(row.get("answer")) for row in rows],
            SHARD_KEY_FIELD: [
                image_indices.setdefault(row["image"], len(image_indices)) for row in rows
            ],
        }
        self.dataset = datasets.DatasetDict(test=datasets.Dataset.from_dict(docs))
        self.dataset_no_image = self.dataset

    def doc_to_text(self, doc: Doc) -> Any:
        return doc["prompt"]

    def doc_to_target(self, doc: Doc) -> Any:
        return doc["answer"]

    def doc_to_visual(self, doc: Doc) -> list[Image]:
        return [open_image(self._split.rows[doc["row"]]["image"])]

    def doc_to_messages(self, doc: Doc, **_: object) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = self._build_user_turn(
            self.doc_to_visual(doc), doc["prompt"]
        )
        if self._system_instruction:
            text_part = {"type": "text", "text": self._system_instruction}
            messages.insert(0, {"role": "system", "content": [text_part]})
        return messages

    def construct_requests(self, doc_id: int, ctx: str, **kwargs: Any) -> Any:
        is_simple = getattr(self._invocation.backend, "is_simple", False)
        base_class = ConfigurableTask if is_simple else ConfigurableMessagesTask
        return base_class.construct_requests(self, doc_id, ctx, **kwargs)

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        # Servers sample at any positive temperature. The task's `do_sample: false` would keep
        # transformers backends greedy, so a temperature in --gen_kwargs overrides it.
        if key == "generation_kwargs" and isinstance(value, dict):
            temperature = value.get("temperature")
            if isinstance(temperature, int | float) and temperature > 0:
                value = {"do_sample": True, **value}
        super().set_config(key, value, update)

    def select_rows(self, limit: int | None, offset: int) -> range:
        """Return the indices of the rows that `--limit` and `--offset` select."""
        row_count = len(self._split.rows)
        return range(offset, min(row_count, offset + limit) if limit else row_count)

    def prepare_evaluation(self, row_indices: range, *, judged: bool, has_launcher: bool) -> None:
        """Validate the images and the judge, unless that was just done. Call this on rank 0."""
        if self._prepared_for != (row_indices, judged):
            self._evaluation = Evaluation(
                self._spec, self._split, row_indices, judged=judged, has_launcher=has_launcher
            )
            self._prepared_for = (row_indices, judged)

    def build_all_requests(
        self, *, limit: int | None = None, offset: int = 0, **kwargs: Any
    ) -> None:
        self._invocation = invocation = get_current_invocation()
        self._results = None
        self._system_instruction = kwargs.get("system_instruction")
        self._row_indices = self.select_rows(limit, offset)
        with exit_on_error_under_lmms_eval():
            self._generation = GenerationRecord(
                backend=invocation.backend_name,
                model_args=invocation.model_args,
                prompt_hash=self._spec.prompt_hash,
                system_instruction=self._system_instruction,
                settings=redact_secrets(self.config.generation_kwargs),
                seed=invocation.seed,
            )
            cli_tags = getattr(invocation.cli_args, "reasoning_tags", None)
            self._reasoning_tags = (
                parse_reasoning_tags_config(cli_tags, self.config.reasoning_tags) or []
            )
            gather_and_run_on_main_process([], lambda _: self._validate_invocation())
            # lmms-eval's request cache is keyed by the task's name, and ignores its data.
            kwargs["cache_requests"] = False
            if kwargs.get("world_size", 1) > 1:
                patch_doc_sharding()
            super().build_all_requests(limit=limit, offset=offset, **kwargs)
            selection = (self._row_indices.start, self._row_indices.stop, self.config.metadata)
            prompts = [request.args[0] for request in self.instances]
            inputs = [selection, prompts, self._reasoning_tags]
            self._generator = TaskGenerator(
                self._spec.name, invocation, self._generation, inputs, self._reasoning_tags
            )
            GenerationInterceptor.register_task(invocation.backend, self._generator)

    def apply_filters(self) -> None:
        with exit_on_error_under_lmms_eval():
            super().apply_filters()
            if self._results is None:
                self._save_and_judge_all_tasks()

    def process_results(self, doc: Doc, results: object, **_: object) -> RowScores:
        return self._results.scores_by_row.get(doc["row"], {}) if self._results else {}

    def aggregation(self) -> dict[str, Callable[[object], float]]:
        # lmms-eval reports the values of the run directory, and does not compute them again.
        values = self._results.metric_values if self._results else {}
        return {name: _make_constant_function(value) for name, value in values.items()}

    def higher_is_better(self) -> dict[str, bool]:
        return {metric.name: metric.higher_is_better for metric in self._spec.benchmark.metrics}

    def _validate_invocation(self) -> None:
        if self.config.repeats > 1 or self.config.num_fewshot:
            raise UserError(
                f"{self._spec.name} scores one zero-shot response to each row, so it takes neither "
                "--repeats nor --num_fewshot. To measure variation, run it with another --seed."
            )
        is_predict_only = "bypass" in self._metric_fn_list
        invocation = self._invocation
        if not is_predict_only:
            check_judge_server(read_settings(), invocation.backend_name, invocation.model_args)
        self.prepare_evaluation(
            self._row_indices, judged=not is_predict_only, has_launcher=invocation.has_launcher
        )
        self._prepared_for = None  # under the Python API a task may run again, with another judge
        ensure_writable_directory(self._invocation.model_directory)

    def _save_and_judge_all_tasks(self) -> None:
        """Save every task's responses before judging any, as a judge's error ends all tasks."""
        tasks = [task for task in self._invocation.tasks if isinstance(task, JudgedTask)]
        with ExitStack() as locks:
            for task in tasks:
                save_outputs = partial(task._save_outputs, locks)
                gather_and_run_on_main_process(task._get_rank_outputs(), save_outputs)
            for task in tasks:
                task._results = gather_and_run_on_main_process([], task._judge_responses)
        for task in tasks:
            task._generator.delete_checkpoint()

    def _get_rank_outputs(self) -> list[tuple[int, BackendOutput]]:
        """Return this rank's outputs, each with the index of its row."""

        def get_output(request: Any) -> BackendOutput:
            if not request.resps:  # lmms-eval's token budget ran out
                return BackendOutput(Response(None))
            attached_output = get_attached_output(request.token_counts[0])
            return attached_output or BackendOutput.from_result(request.resps[0])

        return [
            (request.doc_id, get_output(request))
            for request in self.instances
            if not request.metadata.get("__padding_only__")
        ]

    def _save_outputs(self, locks: ExitStack, pairs: list[tuple[int, BackendOutput]]) -> None:
        outputs = dict(pairs)
        responses = mark_unfinished_reasoning([output.response for output in outputs.values()])
        if any(map(is_plain_answer, outputs.values())):
            # Each generator saw only its own rank's new responses when it suspected reasoning.
            responses = [
                replace(response, error=None)
                if response.finish_reason == FinishReason.LENGTH
                else response
                for response in responses
            ]
        settings = _select_effective_settings(outputs.values())
        self._evaluation.save_responses(
            dict(zip(outputs, map(self._apply_reasoning_tags, responses), strict=True)),
            model=self._invocation.model_name,
            generation=self._generation.model_copy(update={"effective_settings": settings}),
            parent_directory=self._invocation.model_directory,
            locks=locks,
        )

    def _apply_reasoning_tags(self, response: Response) -> Response:
        """Remove the blocks of `--reasoning_tags`, which the generator has converted to <think>."""
        if not (self._reasoning_tags and response.text) or response.find_failure():
            return response
        return replace(response, text=strip_reasoning_tags(response.text, [THINK_DELIMITERS]))

    def _judge_responses(self, _: object) -> _TaskResults:
        run = self._evaluation.judge_responses()
        self.metric_table = format_metric_table(run) if run.metrics else None
        benchmark = self._spec.benchmark
        cluster_keys = benchmark.get_cluster_keys(run.samples)
        scores_by_row: dict[int, RowScores] = defaultdict(dict)
        for metric in benchmark.metrics:
            if metric.name not in run.metrics:
                continue
            values_by_sample = defaultdict(list)
            for sample_index, value in metric.observe(run.samples):
                values_by_sample[sample_index].append(value)
            # lmms-eval's standard errors assume one `score` per row, so per-claim rates get none.
            has_one_value_per_row = len(values_by_sample) == run.metrics[metric.name].n
            for sample_index, values in values_by_sample.items():
                score = {"score": values[0]} if has_one_value_per_row else {"scores": values}
                row_scores = scores_by_row[self._row_indices[sample_index]]
                row_scores[metric.name] = {**score, "image": str(cluster_keys[sample_index])}
        metric_values = {name: estimate.value for name, estimate in run.metrics.items()}
        return _TaskResults(dict(scores_by_row), metric_values)


def _select_effective_settings(outputs: Iterable[BackendOutput]) -> dict[str, Any] | None:
    """Return the settings with the largest reasoning budget, which some rows may not have used."""
    return max(
        (output.settings for output in outputs if output.settings is not None),
        key=lambda settings: settings.get("max_reasoning_tokens") or 0,
        default=None,
    )


def _make_constant_function(value: float) -> Callable[[object], float]:
    return lambda _: value
