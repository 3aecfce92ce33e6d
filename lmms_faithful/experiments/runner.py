"""Run training, generation and judging steps, each in a path named by a hash of its inputs.

A rerun or an ablation therefore reuses every finished step, and a changed step overwrites nothing.
The hashed inputs are a stored format: a change makes existing experiments train again.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from adapters.inference_options import InferenceOptions
from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from faithful_core.hashing import hash_file, hash_json
from judges.settings import read_settings
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.registry import find_task
from lmms_eval_tasks.responses import GenerationFailure
from lmms_eval_tasks.runs import RECORD_FILE, Run, read_run, read_run_record
from lmms_eval_tasks.scoring import TooManyUnjudgedError
from lmms_faithful.experiments.recipe import ExperimentRecipe, TrainingSpec
from lmms_faithful.experiments.workers import (
    GENERATION_RESULT_FILE,
    GenerationJob,
    GenerationRequest,
    GenerationResult,
    Weights,
    Workers,
)
from lmms_faithful.run_sources import remove_server_addresses
from lmms_faithful.scoring import score
from trainers.flags import RUNTIME_FLAGS
from trainers.launch import RL_TRAINERS
from trainers.records import TRAINING_FILE, read_training_record

_STEP_HASH_LENGTH = 12
_EMPTY_ANSWER_REMEDY = (
    "If the model reasons, raise `max_reasoning_tokens` or set `enable_thinking: false` in the "
    "recipe. If the responses are blank, its training has collapsed: lower `learning_rate`, or "
    "train for fewer steps."
)


class EvaluationJob(NamedTuple):
    """One model on one set of rows. `rows` are the rows that `request` selects."""

    name: str
    weights: Weights
    request: GenerationRequest
    rows: Sequence[Row]
    inference: InferenceOptions = InferenceOptions()


@dataclass(frozen=True)
class EvaluationResult:
    """A scored run, and the indices of its responses that reached the token limit."""

    run: Run
    truncated_indices: list[int]


class ExperimentRunner:
    """Runs the steps of one experiment, and skips those that are finished.

    Args:
        recipe: The model and the judge.
        output_directory: The directory that holds all steps.
        workers: Executes training and generation.
        training_task: The task whose prompt all training uses.
        hashed_columns: The columns that, with the image, identify a row in a step hash.
    """

    def __init__(
        self,
        recipe: ExperimentRecipe,
        output_directory: Path,
        workers: Workers,
        training_task: str,
        hashed_columns: Sequence[str],
    ) -> None:
        recipe.resolve_training_specs()  # report an invalid `config` before any step runs
        self.output_directory = output_directory.expanduser().resolve()
        self.settings = read_settings(judge=recipe.judge)
        self._task = find_task(training_task)
        self._scorer = self._task.benchmark.create_scorer(self.settings)
        self._recipe, self._workers, self._hashed_columns = recipe, workers, hashed_columns
        self._hash_image = cache(lambda image: hash_file(Path(image)))

    @cached_property
    def judge_identity(self) -> list[Any]:
        """Every judge setting that determines a verdict."""
        return [self.settings.judge, remove_server_addresses(self._scorer.describe())]

    def get_step_path(self, subdirectory: str, name: str, *inputs: Any) -> Path:
        """Return the output path of the step with these `inputs`."""
        step_hash = hash_json(*inputs)[:_STEP_HASH_LENGTH]
        return self.output_directory / subdirectory / f"{name}-{step_hash}"

    def hash_rows(self, rows: Sequence[Row]) -> str:
        """Return a hash of the rows and image contents. Image paths do not affect it."""
        return hash_json(
            [[self._hash_image(row["image"]), *map(row.get, self._hashed_columns)] for row in rows]
        )

    def write_rows(self, name: str, rows: Sequence[Row]) -> Path:
        """Write `rows` to a file in `data/` for a worker, and return its path."""
        path = self.get_step_path("data", name, self.hash_rows(rows)).with_suffix(".jsonl")
        write_jsonl(path, rows)
        return path

    def train_model(
        self, name: str, spec: TrainingSpec, initial_weights: Weights, rows: Sequence[Row]
    ) -> Weights:
        """Train `initial_weights` on `rows`, unless that is finished, and return the result."""
        hashed_flags = {key: spec.flags[key] for key in spec.flags if key not in RUNTIME_FLAGS}
        selection_metric = str(spec.flags.get("metric_for_best_model") or "loss")
        if spec.trainer in RL_TRAINERS or selection_metric.removeprefix("eval_") != "loss":
            hashed_flags["judge"] = self.judge_identity
        inputs = initial_weights.fingerprint, hashed_flags, self._task.prompt_hash
        directory = self.get_step_path("models", name, *inputs, self.hash_rows(rows))
        has_record = (directory / TRAINING_FILE).exists()
        is_finished = has_record and read_training_record(directory).status == "finished"
        if start_step(f"training on {len(rows):,} rows", directory, is_finished):
            data_path = self.output_directory / "data" / f"{directory.name}.jsonl"
            # Rows with an equal hash may have other image paths, which a checkpoint would reject.
            if not (data_path.exists() and any(directory.glob("checkpoint-*"))):
                write_jsonl(data_path, rows)
            step_flags = {
                "model_name_or_path": initial_weights.model,
                "peft": initial_weights.peft,
                "task": self._task.name,
                "dataset_name": str(data_path),
                "output_dir": str(directory),
            }
            self._workers.train_model(spec.trainer, spec.flags | step_flags)
        return initial_weights.derive_trained(directory)

    def evaluate_models(
        self, subdirectory: str, jobs: Sequence[EvaluationJob]
    ) -> list[EvaluationResult]:
        """Generate and judge the responses of each job, and save the runs in `subdirectory`.

        Generation and judging are separate steps, so another judge reuses the responses.
        """
        directories = self._generate_responses(jobs)
        return [
            self._judge_responses(subdirectory, job.name, directory)
            for job, directory in zip(jobs, directories, strict=True)
        ]

    def compute_premise_probabilities(self, job: EvaluationJob) -> list[float]:
        """Return the probability that the job's self-check gives to each row's premise."""
        # This threshold rejects the questions, so no time is spent on answers.
        inference = job.inference.model_copy(update={"self_check_threshold": 1.0})
        [directory] = self._generate_responses([job._replace(inference=inference)])
        result = read_step_record(GenerationResult, directory / GENERATION_RESULT_FILE)
        return result.premise_probabilities

    def _generate_responses(self, jobs: Sequence[EvaluationJob]) -> list[Path]:
        """Run the unfinished generation steps of `jobs`, and return each job's directory."""
        generation_jobs = [self._create_generation_job(job) for job in jobs]
        pending = {}
        for job, generation_job in zip(jobs, generation_jobs, strict=True):
            directory = generation_job.output_directory
            is_finished = (directory / GENERATION_RESULT_FILE).exists()
            if start_step(f"responses to {len(job.rows):,} rows", directory, is_finished):
                self._scorer.check(job.rows)
                pending[directory] = generation_job
        if pending:
            self._workers.generate_responses(list(pending.values()))
        return [generation_job.output_directory for generation_job in generation_jobs]

    def _create_generation_job(self, job: EvaluationJob) -> GenerationJob:
        task, load_options = find_task(job.request.task), self._recipe.get_load_options()
        budget = self._recipe.model_dump(include={"max_reasoning_tokens"}, exclude_none=True)
        request = job.request.model_copy(update={"generation": job.request.generation | budget})
        directory = self.get_step_path(
            "responses",
            job.name,
            job.weights.fingerprint,
            load_options | self._recipe.processor_options | job.inference.get_settings(),
            request.model_dump(exclude={"data"}),
            [task.render_prompt(row) for row in job.rows],
            task.generation,
            self.hash_rows(job.rows),
        )
        adapter = {"peft": job.weights.peft} if job.weights.peft else {}
        return GenerationJob(
            request=request,
            load_options={"pretrained": job.weights.model, **adapter, **load_options},
            processor_options=self._recipe.processor_options,
            inference=job.inference,
            output_directory=directory,
        )

    def _judge_responses(
        self, subdirectory: str, name: str, generation_directory: Path
    ) -> EvaluationResult:
        result = read_step_record(GenerationResult, generation_directory / GENERATION_RESULT_FILE)
        source = generation_directory / result.run
        responses = [sample["response"] for sample in read_run(source, scored=False).samples]
        inputs = generation_directory.name, responses, self.judge_identity
        directory = self.get_step_path(subdirectory, name, *inputs)
        has_record = (directory / RECORD_FILE).exists()
        is_finished = has_record and read_run_record(directory).status == "scored"
        if start_step("verdicts", directory, is_finished):
            try:
                score(source, output=directory, judge=self.settings.judge)
            except TooManyUnjudgedError as error:
                # The general remedy names flags of lmms-eval, which these commands do not have.
                general_remedy = GenerationFailure.UNFINISHED_REASONING.remedy
                message = str(error).replace(general_remedy, _EMPTY_ANSWER_REMEDY)
                raise TooManyUnjudgedError(f"The responses of {name}: {message}") from None
        return EvaluationResult(read_run(directory), result.cut_off)


def print_progress(message: str) -> None:
    """Print `message` to standard error, because standard output is for the result tables."""
    print(message, file=sys.stderr, flush=True)


def start_step(description: str, path: Path, is_finished: bool) -> bool:
    """Print whether the step at `path` is reused, and return whether it must run."""
    print_progress(f"  {'reusing' if is_finished else 'making'} {description}: {path}")
    return not is_finished


def read_step_record[Record: BaseModel](record_type: type[Record], path: Path) -> Record:
    """Read the JSON file that a finished step wrote."""
    try:
        return record_type.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(f"Cannot read {path} ({error}). Delete it to rerun its step.") from None
