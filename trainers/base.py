"""The base of the trainers: transformers' training loop, with our batches and validation."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import TrainerCallback, TrainerControl

from adapters.eval_mode import use_eval_mode
from adapters.generation import Decoding
from adapters.loading import disable_sharded_loading
from adapters.model import VisionLanguageModel
from faithful_core.distributed import gather_and_run_on_main_process
from faithful_core.errors import UserError
from faithful_core.files import JsonlLog
from lmms_eval_tasks.responses import FinishReason, Response
from trainers.checkpoints import translate_checkpoint_errors, translate_hub_errors
from trainers.config import TrainingConfig
from trainers.data.batch_sampler import GroupedBatchSampler, group_indices_by_image
from trainers.data.collation import Batch, BatchDataset, BatchLoader, identity_collate
from trainers.data.examples import Example
from trainers.data.loading import DatasetFormat, TrainingData
from trainers.policy import load_policy
from trainers.records import METRICS_FILE
from trainers.rl.rewards import Completion, ScorerPool
from trainers.rl.rollouts import generate_completions
from trainers.sharding import configure_fsdp, merge_tied_embeddings
from trainers.trainer_overrides import CheckpointingTrainer
from trainers.validation import ModelSelector, TaskEvaluator, check_metric_name

logger = logging.getLogger(__name__)


class ResponseTrainer(CheckpointingTrainer):
    """Trains on response tokens. A subclass implements `prepare_step` and `compute_batch_loss`.

    The loss of a step is the sum over all its batches on all ranks, divided by one global item
    count. The update therefore does not depend on how the global batch is split.
    """

    name: ClassVar[str]
    config_class: ClassVar[type[TrainingConfig]]
    dataset_format: ClassVar[DatasetFormat]
    validation_metrics: ClassVar[tuple[str, ...]] = ("loss",)
    """Shell-style patterns of the validation metrics, other than the task's."""
    loss_is_scaled_for_ga = True
    control: TrainerControl

    def __init__(
        self, config: TrainingConfig, data: TrainingData, checkpoint: Path | None = None
    ) -> None:
        self.examples, self.validation = data.examples, data.validation
        if data.validation and config.metric_for_best_model:
            check_metric_name(config, self.validation_metrics, data.validation.task)
        self.scorers = ScorerPool()
        self.prepare_judges(config, data)
        self.vlm = load_policy(config, checkpoint)
        self.configure_model(self.vlm, config)
        train_dataset = self._create_dataset(data.examples, config)
        eval_dataset = data.validation and self._create_dataset(data.validation.examples, config)
        super().__init__(self.vlm.model, config, identity_collate, train_dataset, eval_dataset)
        disable_sharded_loading()  # A judge loads its model on first use.
        self.output_directory = Path(self.args.output_dir)
        self._pending_metrics: list[tuple[str, Tensor, Tensor | None]] = []
        self._batch_losses: list[Tensor] = []
        self._step_has_update: list[bool] = []
        self.add_callback(_PreOptimizerStepCallback(self._check_step))

    def create_accelerator_and_postprocess(self) -> None:
        """Create the accelerator, and configure how FSDP distributes the weights."""
        super().create_accelerator_and_postprocess()
        self.is_fsdp_enabled = configure_fsdp(self.accelerator, self.args)
        if self.is_fsdp_enabled:
            merge_tied_embeddings(self.vlm.base_model)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """Create the Hub repository on rank 0, before training. A failure raises `UserError`."""
        create_repository = super().init_hf_repo

        def create_on_main_process(_: object) -> str:
            with translate_hub_errors("Cannot create the repository."):
                create_repository(token, private)
            return str(self.hub_model_id)

        self.hub_model_id: str = gather_and_run_on_main_process([], create_on_main_process)

    def prepare_judges(self, config: Any, data: TrainingData) -> None:
        """Create the judges on rank 0. An unavailable judge fails here, before the model loads."""
        self._task_evaluator: TaskEvaluator | None = None

        def create_evaluator(_: object) -> None:
            if data.validation and data.validation.task:
                benchmark = data.validation.task.benchmark
                scorer = self.scorers.get_scorer(benchmark)
                self._task_evaluator = TaskEvaluator(benchmark, scorer, data.validation.prompts)

        gather_and_run_on_main_process([], create_evaluator)

    def configure_model(self, vlm: VisionLanguageModel, config: Any) -> None:
        """Modify the model before DDP, FSDP or DeepSpeed wraps it."""

    def prepare_step(self, batches: list[Batch]) -> tuple[Sequence[Any], int]:
        """Return the inputs of `compute_batch_loss`, and this rank's item count for the step."""
        raise NotImplementedError

    def compute_batch_loss(self, model: Any, batch: Any) -> Tensor:
        """Return the sum of the losses of the items in `batch`.

        To keep the GPU busy, nothing after the forward pass may copy to or from the host.
        """
        raise NotImplementedError

    def is_repeated_step(self) -> bool:
        """Return whether this step trains on the previous step's samples again."""
        return False

    def get_validation_decoding(self) -> Decoding | None:
        """Return the settings of generation in validation, or None if nothing is generated."""
        if not (self.validation and self.validation.task):
            return None
        task_limit = self.validation.task.generation["max_new_tokens"]
        return Decoding(self.args.eval_max_new_tokens or task_limit)

    def score_validation_responses(self, completions: Sequence[Completion]) -> dict[str, float]:
        """Return the metrics of one completion per validation prompt. Only rank 0 calls this."""
        if self._task_evaluator is None:
            return {}
        stop_ids = self.vlm.prompter.stop_ids
        responses = [
            Response(
                one.text, FinishReason.STOP if one.ids[-1] in stop_ids else FinishReason.LENGTH
            )
            for one in completions
        ]
        return self._task_evaluator.compute_metrics(responses)

    def record_metric(
        self, name: str, values: Tensor | Sequence[float], mask: Tensor | None = None
    ) -> None:
        """Buffer `values`. Their mean over `mask` and all ranks goes into the next log line.

        Tensors stay on their device until then, so this does not wait for the GPU.
        """
        if not isinstance(values, Tensor):
            values = torch.tensor(values, dtype=torch.float64)
        self._pending_metrics.append((name, values.detach(), mask))

    @property
    def checkpoint_state(self) -> dict[str, Any]:
        """Mutable JSON data that is saved in checkpoints and restored on resume."""
        state: dict[str, Any] = self.state.stateful_callbacks.setdefault(self.name, {"samples": 0})
        return state

    def create_batch_sampler(self) -> GroupedBatchSampler:
        """Return this rank's batch sampler."""
        args = self.args
        groups: Sequence[Sequence[int]] = [range(len(self.examples))]
        seed = None
        if args.train_sampling_strategy == "random":
            images = [example.images for example in self.examples]
            groups = group_indices_by_image(images, args.rows_per_image, args.row_block_size)
            seed = args.shuffle_seed
        return GroupedBatchSampler(
            groups,
            seed,
            batch_size=args.per_device_train_batch_size,
            batches_per_step=args.gradient_accumulation_steps,
            rank=args.process_index,
            world_size=args.world_size,
        )

    def all_reduce_sum(self, value: float) -> float:
        """Return the sum of `value` over all ranks."""
        local_value = torch.tensor([value], dtype=torch.float32, device=self.args.device)
        return float(self.accelerator.reduce(local_value, "sum").item())

    def train(self, resume_from_checkpoint: str | None = None) -> Any:
        """Run the training loop. A checkpoint that cannot be loaded raises `UserError`."""
        with ExitStack() as resume_scope:
            if resume_from_checkpoint:
                self.args.eval_on_start = False
                resume_scope.enter_context(
                    translate_checkpoint_errors("resume from", resume_from_checkpoint)
                )
                # The restored state has the old run's logging, saving and validation intervals.
                resume_scope.callback(
                    lambda: self.state.compute_steps(self.args, self.state.max_steps)
                )
                self.add_callback(_TrainBeginCallback(resume_scope.close))
            output = super().train(resume_from_checkpoint)
        if self.args.load_best_model_at_end and self.state.best_model_checkpoint is None:
            raise UserError(
                "--load_best_model_at_end: there is no best checkpoint. It was deleted, or "
                "--eval_delay is after the last step."
            )
        if self._step_has_update and not any(self._step_has_update):
            logger.warning(
                "WARNING: none of these %d steps changed the weights, because each had a gradient "
                "or a learning rate of 0. Equal rewards give no gradient. See %s.",
                *(len(self._step_has_update), self.output_directory / METRICS_FILE),
            )
        return output

    def get_train_dataloader(self) -> BatchLoader:
        """Return a loader that accelerate does not shard: the batch sampler already does."""
        return self._create_loader(
            self.train_dataset,
            self.create_batch_sampler(),
            persistent_workers=self.args.dataloader_persistent_workers,
        )

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch | UserError], num_batches: int, device: Any
    ) -> tuple[list[dict[str, Any]], float]:
        """Return the inputs of one optimizer step, and its item count over all ranks."""
        if self.state.global_step >= self.state.max_steps or self._selector.should_stop:
            # `Trainer` stops only after a step, even when it resumes from the last one.
            self.control.should_training_stop = True
            return [], 0
        batches = [self._prepare_batch(next(epoch_iterator)) for _ in range(num_batches)]
        sample_count = 0 if self.is_repeated_step() else sum(one.example_count for one in batches)
        prepared_batches, local_count = self.prepare_step(batches)
        self.checkpoint_state["samples"] += round(self.all_reduce_sum(sample_count))
        inputs = [{"batch": batch} for batch in prepared_batches]
        return inputs, max(self.all_reduce_sum(local_count), 1)

    def evaluate(self, ignore_keys: object = None) -> dict[str, float]:
        """Compute and log the validation metrics. Every rank must call this.

        This stops the run early if it should, and requests a checkpoint of a new best model.
        """
        step, previous = self.state.global_step, self.checkpoint_state.get("last_validation")
        if previous and previous["step"] == step:  # A resumed run repeats its last step's events.
            self.control.should_evaluate = False
            return dict(previous["metrics"])
        # Validation must not change the random numbers, and so the result, of training.
        with torch.no_grad(), use_eval_mode(self.vlm.model), torch.random.fork_rng(devices=[]):
            values = self._compute_validation_loss() | self._compute_response_metrics()
        metrics = {f"eval_{name}": value for name, value in values.items()}
        self._append_log_line(metrics)
        super().log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        self.checkpoint_state["last_validation"] = {"step": step, "metrics": metrics}
        if self.args.metric_for_best_model and step:
            is_best = self._selector.record_evaluation(metrics, self.state.best_metric)
            if self._selector.should_stop:
                logger.info("Stopping early at step %d: validation has not improved.", step)
                self.control.should_training_stop = True
            # An epoch's validation follows its last periodic checkpoint, which lacks the result.
            if is_best or self._selector.should_stop or self.args.eval_strategy == "epoch":
                self.control.should_save = True
        return metrics

    def compute_loss(self, model: Any, inputs: dict[str, Any], num_items_in_batch: float) -> Tensor:
        """Return one batch's contribution to the loss of the step."""
        # DDP averages the ranks' gradients. Scaling by `world_size` turns that mean into a sum.
        loss: Tensor = self.compute_batch_loss(model, inputs["batch"]) * self.args.world_size
        self._batch_losses.append(loss.detach())
        return loss / num_items_in_batch

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Add the recorded metrics to a step's `logs`, and append them to `metrics.jsonl`."""
        if "loss" in logs:
            logs |= self._gather_pending_metrics()
            logs["samples"] = self.checkpoint_state["samples"]
            self._append_log_line(logs)
        super().log(logs, start_time)

    @property
    def _selector(self) -> ModelSelector:
        return ModelSelector(self.args, self.checkpoint_state)

    def _create_dataset(self, examples: Sequence[Example], config: Any = None) -> BatchDataset:
        """Return the dataset of `examples`, truncated to the `max_length` of `config` if any."""
        return BatchDataset(examples, self.vlm.prompter, getattr(config, "max_length", None))

    def _create_loader(
        self, dataset: BatchDataset, sampler: GroupedBatchSampler, persistent_workers: bool = False
    ) -> BatchLoader:
        return BatchLoader(
            dataset,
            batch_sampler=sampler,
            collate_fn=identity_collate,
            num_workers=self.args.dataloader_num_workers,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            persistent_workers=persistent_workers,
            multiprocessing_context=self.args.dataloader_multiprocessing_context,
        )

    def _prepare_batch(self, batch: Batch | UserError) -> Batch:
        """Raise a loader's error, or else encode each image once for all passes over `batch`."""
        if isinstance(batch, UserError):
            raise batch
        vlm = self.vlm
        if vlm.shares_prefixes and vlm.vision_encoder.is_frozen and not vlm.is_sharded:
            batch.prompts = vlm.vision_encoder.attach_features(batch.prompts)
        return batch

    def _iterate_validation_batches(self, dataset: BatchDataset) -> Iterator[Batch]:
        """Yield this rank's batches in row order. Every rank gets the same number of them."""
        sampler = GroupedBatchSampler(
            [range(len(dataset))],
            None,
            batch_size=self.args.per_device_eval_batch_size,
            rank=self.args.process_index,
            world_size=self.args.world_size,
        )
        return map(self._prepare_batch, self._create_loader(dataset, sampler))

    def _compute_validation_loss(self) -> dict[str, float]:
        """Return the training objective on the validation set, and the metrics that it records."""
        if "loss" not in self.validation_metrics:
            return {}
        training_metrics, self._pending_metrics = self._pending_metrics, []
        # DDP would expect a backward pass after each forward pass.
        model = self.model_wrapped if self.vlm.is_sharded else self.vlm.model
        loss_sum, item_count = 0.0, 0
        for batch in self._iterate_validation_batches(self.eval_dataset):
            [prepared_batch], batch_item_count = self.prepare_step([batch])
            loss_sum += self.compute_batch_loss(model, prepared_batch).item()
            item_count += batch_item_count
        loss = self.all_reduce_sum(loss_sum) / self.all_reduce_sum(item_count)
        metrics = {"loss": loss, **self._gather_pending_metrics()}
        self._pending_metrics = training_metrics
        metrics.pop("response_length", None)  # The references' length never changes.
        return metrics

    def _compute_response_metrics(self) -> dict[str, float]:
        """Generate a response to each validation prompt, and score them all on rank 0."""
        decoding = self.get_validation_decoding()
        if decoding is None or self.validation is None:
            return {}
        completions: list[Completion] = []
        for batch in self._iterate_validation_batches(
            self._create_dataset(self.validation.prompts)
        ):
            completions += generate_completions(self.vlm, [batch], decoding, self.model_wrapped)[1]
        metrics = gather_and_run_on_main_process(
            [], lambda _: self.score_validation_responses(completions)
        )
        return metrics | {"response_length": fmean(len(one.ids) for one in completions)}

    def _append_log_line(self, metrics: dict[str, float]) -> None:
        if self.args.should_save:
            line = {
                "step": self.state.global_step,
                "epoch": self.state.epoch,
                **{name: value for name, value in metrics.items() if math.isfinite(value)},
                "samples": self.checkpoint_state["samples"],
            }
            JsonlLog(self.output_directory / METRICS_FILE).append([line])

    def _gather_pending_metrics(self) -> dict[str, float]:
        """Return each buffered metric's mean over all ranks, and clear the buffer."""
        gathered: dict[str, list[float]] = defaultdict(list)
        local_metrics = [
            (name, (values if mask is None else values[mask]).tolist())
            for name, values, mask in self._pending_metrics
        ]
        for name, rank_values in gather_object(local_metrics):
            gathered[name] += rank_values
        self._pending_metrics.clear()
        return {
            name: math.fsum(values) / len(values) for name, values in gathered.items() if values
        }

    def _check_step(self) -> None:
        """Raise `UserError` if this step's loss or gradient is not finite on any rank."""
        step = self.state.global_step + 1
        local_loss = torch.stack(self._batch_losses).sum().item()
        self._batch_losses.clear()
        _check_finite("loss", self.all_reduce_sum(local_loss), step)
        norm = None
        if self.accelerator.mixed_precision != "fp16":  # fp16's loss scaler skips such a step.
            # An infinite limit clips nothing. This is accelerate's way to get a sharded norm.
            norm = self.accelerator.clip_grad_norm_(self.model.parameters(), math.inf)
            if norm is not None:
                _check_finite("gradient", float(norm), step)
        has_gradient = norm is None or self.is_deepspeed_enabled or float(norm) > 0
        learning_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._step_has_update.append(has_gradient and max(learning_rates) > 0)


@dataclass
class _PreOptimizerStepCallback(TrainerCallback):  # type: ignore[misc]
    """Calls `action` after a step's last backward pass, before the weights change."""

    action: Callable[[], None]

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.action()


@dataclass
class _TrainBeginCallback(TrainerCallback):  # type: ignore[misc]
    """Calls `action` after the weights, optimizer and scheduler have been restored."""

    action: Callable[[], None]

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.action()


def _check_finite(name: str, value: float, step: int) -> None:
    if not math.isfinite(value):
        raise UserError(
            f"The {name} is not finite ({value}) at step {step}. Lower --learning_rate, or use "
            "bf16 or float32 instead of fp16."
        )
