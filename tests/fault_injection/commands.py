"""The commands that the campaign tests: a small job for each, and how to read its result."""

import functools
import importlib
import json
import multiprocessing
import os
import runpy
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from lmms_eval_tasks.data.splits import load_local_split
from lmms_eval_tasks.runs import find_run_directories, read_run
from tests.support.mock_llm_server import find_free_port
from tests.support.run_factories import make_conflict_rows, make_conflict_run
from tests.support.scenes import write_gqa_files

_MODULES_BY_PROGRAM = {"lmms-faithful": "lmms_faithful.cli", "lmms-eval": "lmms_eval.cli.dispatch"}


@dataclass(frozen=True)
class Command:
    """A command line. `read_result` reads `out` as a later command would, or raises `UserError`."""

    line: str
    prepare: Callable[[Path], object]
    read_result: Callable[[Path], object]

    def run(self) -> None:
        sys.argv = shlex.split(self.line)
        if sys.argv[0] == "lmms-eval":
            os.environ["FAITHFUL_MMMC_DATA"] = "train.jsonl"
        if sys.argv[0] in _MODULES_BY_PROGRAM:
            importlib.import_module(_MODULES_BY_PROGRAM[sys.argv[0]]).main()
        else:
            runpy.run_module(sys.argv[0], run_name="__main__")


class TwoRankCommand(Command):
    """Runs two ranks, and succeeds if either does.

    As across machines, no launcher terminates the surviving rank.
    """

    def run(self) -> None:
        os.environ.update(
            WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(find_free_port())
        )
        os.environ.update(ACCELERATE_USE_CPU="true", GLOO_SOCKET_IFNAME="lo")
        fork, ranks = multiprocessing.get_context("fork"), []
        for rank in "01":
            os.environ.update(RANK=rank, LOCAL_RANK=rank)
            ranks.append(fork.Process(target=super().run, daemon=True))
            ranks[-1].start()
        for process in ranks:
            process.join()
        sys.exit(all(process.exitcode for process in ranks))


class _AlignCommand(Command):
    """Uses scripted workers. The commands `lmms-eval` and `training` cover the real ones."""

    def run(self) -> None:
        from lmms_faithful.experiments.align import pipeline
        from tests.support.scripted_workers import ScriptedWorkers

        pipeline.AccelerateWorkers = lambda *_: ScriptedWorkers()
        os.environ["FAITHFUL_CHARTQA_DATA"] = "held_out.jsonl"
        super().run()


def _prepare_alignment(directory: Path) -> None:
    from tests.support.scripted_workers import write_charts

    for name in ("lmms_faithful.experiments.align.pipeline", "matplotlib.figure"):
        importlib.import_module(name)
    write_charts(directory / "held_out.jsonl", range(4))
    recipe = {
        "model": "org/base",
        "explanations": {"source": write_charts(directory / "explained.jsonl", range(10, 18))},
        "drafts": {"source": write_charts(directory / "unlabelled.jsonl", range(20, 26))},
        "evaluation": {"task": "chartqa_faithfulness"},
    }
    (directory / "recipe.yaml").write_text(json.dumps(recipe))


def _read_alignment_tables(directory: Path) -> object:
    """Return the tables of finished results, whose `alignment.json` is written last."""
    finished = [file.parent for file in directory.glob("out/results/*/alignment.json")]
    return [
        (file, file.read_bytes())
        for result_directory in finished
        for file in sorted(result_directory.glob("*.csv"))
    ] or None


def _prepare_scoring(directory: Path) -> None:
    for name in ("lmms_faithful.cli", "lmms_faithful.scoring", "judges.conflict.llm_judge"):
        importlib.import_module(name)
    write_jsonl(directory / "rows.jsonl", make_conflict_rows("arra"))
    make_conflict_run(directory / "run", "arra")


def _write_model_and_rows(directory: Path) -> None:
    from tests.support.tiny_models import get_tiny_model_path
    from tests.support.training_runs import write_training_rows

    shutil.copytree(get_tiny_model_path("llava"), directory / "model")
    write_training_rows(directory)


def _prepare_training(directory: Path) -> None:
    from lmms_eval_tasks.registry import find_task

    _write_model_and_rows(directory)
    importlib.import_module("trainers.cli")
    os.environ["FAITHFUL_CACHE_DIR"] = str(directory / "cache")
    # Render the sample charts once: every training run reads them for decontamination.
    find_task("chart_faithfulness_sample").load_rows("test")


def _prepare_evaluation(directory: Path) -> None:
    from lmms_eval.tasks import TaskManager

    _write_model_and_rows(directory)
    for name in ("lmms_eval.__main__", "adapters.lmms_backend"):
        importlib.import_module(name)
    index = functools.cache(functools.partial(TaskManager._get_task_and_group, TaskManager()))
    TaskManager._get_task_and_group = staticmethod(index)  # Slow, and it writes nothing.
    TaskManager()


def _read_runs(directory: Path) -> object:
    """Return the distinct runs. A rerun of a finished command adds an equal run."""
    runs = [read_run(path) for path in find_run_directories(directory / "out")]
    return {repr((run.samples, run.metrics)) for run in runs}


def _read_splits(directory: Path) -> object:
    return [load_local_split(directory / "out", name).rows for name in ("train", "test")]


def _read_training_output(directory: Path) -> object:
    from trainers.records import read_metrics, read_training_record

    if read_training_record(directory / "out").status != "finished":
        raise UserError("The training has not finished.")
    losses = [line["loss"] for line in read_metrics(directory / "out")]
    return losses, (directory / "out/adapter_model.safetensors").read_bytes()


def _read_submission(directory: Path) -> object:
    from lmms_faithful.leaderboards.verification import verify_submission

    run = verify_submission(directory / "out")
    return run.samples, run.metrics


COMMANDS = {
    "score": Command(
        "lmms-faithful score rows.jsonl --task mmmc --output out", _prepare_scoring, _read_runs
    ),
    "submit": Command("lmms-faithful submit run --output out", _prepare_scoring, _read_submission),
    "build-conflicts": Command(
        "lmms-faithful build conflicts --annotations graphs.json --images photos "
        "--test-share 0.5 --output out",
        write_gqa_files,
        _read_splits,
    ),
    "build-charts": Command(
        "lmms-faithful build charts --charts 2 --judge local --output out",
        lambda _: importlib.import_module("matplotlib.figure"),
        _read_splits,
    ),
    "lmms-eval": Command(
        "lmms-eval --model hf_vlm --model_args pretrained=model,batch_size=2 --tasks mmmc "
        "--gen_kwargs max_new_tokens=4 --output_path out",
        _prepare_evaluation,
        _read_runs,
    ),
    "align": _AlignCommand(
        "lmms-faithful align --config recipe.yaml --judge local --output out",
        _prepare_alignment,
        _read_alignment_tables,
    ),
    "training": Command(
        "trainers.sft --model_name_or_path model --dataset_name train.jsonl --output_dir out "
        "--use_cpu --lora_r 2 --per_device_train_batch_size 2 --max_steps 3 --save_steps 1 "
        "--save_total_limit 1",
        _prepare_training,
        _read_training_output,
    ),
}
COMMANDS |= {
    f"{name}-ranks": TwoRankCommand(**vars(COMMANDS[name])) for name in ("lmms-eval", "training")
}
