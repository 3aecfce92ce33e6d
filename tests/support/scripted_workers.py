"""Factories for small chart rows, and experiment workers that need no model."""

import json
from pathlib import Path

from PIL import Image

from faithful_core.errors import UserError
from faithful_core.files import write_atomically, write_jsonl
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.registry import find_task
from lmms_eval_tasks.runs import DatasetRecord, Run, RunRecord
from lmms_faithful.experiments.workers import GENERATION_RESULT_FILE, GenerationResult
from trainers.records import METRICS_FILE, TrainingRecord


def make_chart_row(directory, number, **columns):
    """Write an image, and return a row whose table has 100 + `number` for Peru and 12 for Chile."""
    image = directory / f"{number}.png"
    Image.new("RGB", (32, 32), (number, 0, 0)).save(image)
    return {
        "image": str(image),
        "table": f"Country,Sales\nPeru,{100 + number}\nChile,12\n",
        "question": "What is the value for Peru?",
        "answer": str(100 + number),
        "explanation": f"The value for Peru is {100 + number}.\nAnswer: {100 + number}",
        **columns,
    }


def write_charts(path, numbers):
    write_jsonl(path, [make_chart_row(path.parent, number) for number in numbers])
    return str(path)


def make_chart_response(row, job=None):
    """Return a response that is correct for Peru, and incorrect for Chile on odd charts."""
    peru = int(row["evidence"]["series"][0]["values"][0])
    chile = 90 if peru % 2 else 12
    return f"The value for Peru is {peru}. The value for Chile is {chile}.\nAnswer: {peru}"


class ScriptedWorkers:
    """Records each step in `finished_steps`, as `train sft1`, `draft sft1` or `evaluate base`.

    Args:
        failing_step: The step that raises `UserError("killed")`.
        make_response: Returns the response, given a row and its `GenerationJob`.
    """

    def __init__(self, failing_step=None, make_response=make_chart_response):
        self.finished_steps, self.flags, self.jobs = [], {}, []
        self._failing_step, self._make_response = failing_step, make_response

    def train_model(self, trainer, flags):
        directory = Path(flags["output_dir"])
        record = TrainingRecord(trainer=trainer, model=None, seed=0, settings={})
        record.save(directory)
        self.flags[self._record_step("train", directory)] = flags
        config_file = "adapter_config.json" if flags.get("use_peft", True) else "config.json"
        write_atomically(directory / config_file, json.dumps(directory.name))
        metrics = [{"step": step, "samples": 8 * step} for step in (1, 2, 3, 4)]
        write_jsonl(directory / METRICS_FILE, metrics)
        for step in range(0, 4, flags.get("save_steps", 100)):
            write_atomically(directory / f"checkpoint-{step}" / config_file, json.dumps(step))
        best_step = 3 if "metric_for_best_model" in flags else None
        record.model_copy(update={"status": "finished", "best_step": best_step}).save(directory)

    def generate_responses(self, jobs):
        for job in jobs:
            self._run_generation_job(job)

    def read_training_rows(self, name):
        return read_rows(Path(self.flags[name]["dataset_name"]))

    def _run_generation_job(self, job):
        request, directory = job.request, job.output_directory
        self._record_step("draft" if request.data else "evaluate", directory)
        self.jobs.append(job)
        benchmark = find_task(request.task).benchmark
        rows = request.load_split().rows[: request.limit]
        dataset = DatasetRecord(name="charts", rows=len(rows), rows_hash=benchmark.hash_rows(rows))
        record = RunRecord(
            task=request.task,
            benchmark=benchmark.name,
            model=directory.name,
            dataset=dataset,
            samples=len(rows),
        )
        samples = [row.with_columns(response=self._make_response(row, job)) for row in rows]
        Run(directory / "run", record, benchmark.parse_samples(samples)).save()
        probabilities = []
        if job.inference.self_check:
            probabilities = [0.7 if row["conflict_type"] else 0.9 for row in rows]
        result = GenerationResult(run=Path("run"), cut_off=[], premise_probabilities=probabilities)
        write_atomically(directory / GENERATION_RESULT_FILE, result.model_dump_json())

    def _record_step(self, action, directory):
        name = directory.name.rpartition("-")[0]
        if f"{action} {name}" == self._failing_step:
            raise UserError("killed")
        self.finished_steps.append(f"{action} {name}")
        return name
