"""Run the trainers on tiny models."""

import os
import pkgutil
import signal
import subprocess
from itertools import count
from pathlib import Path

from safetensors.torch import load_file

from faithful_core.files import write_jsonl
from tests.support.tiny_models import create_image, get_tiny_model_path
from trainers.cli import parse_config, train
from trainers.launch import RL_TRAINERS, TRAINER_CLASS_PATHS
from trainers.recipe_files import format_arguments
from trainers.records import read_metrics

REPOSITORY_ROOT = Path(__file__).parents[2]
TRAINER_CLASSES = {name: pkgutil.resolve_name(path) for name, path in TRAINER_CLASS_PATHS.items()}
TOY_RL_FLAGS = {"reward_funcs": f"{__name__}.reward_even_first_token", "max_completion_length": 3}
LOOPBACK_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}

_rollout_counter = count(1)


def write_training_rows(directory, image_count=4):
    """Write a conflict row and a clean row per image. Image shapes and answer lengths vary."""
    rows = []
    for index in range(image_count):
        create_image(index, (48, 32 + 16 * (index % 3))).save(directory / f"{index}.png")
        image = {"image": f"{index}.png", "image_id": index}
        refusal = "There is no dog" + " in the image." * (index % 2)
        rows += [
            {**image, "question": "what color is the dog?", "answer": refusal},
            {**image, "question": "what is on the table?", "answer": "red ball " * index + "cat"},
        ]
        rows[-2]["conflict_type"] = "object"
    write_jsonl(directory / "train.jsonl", rows)
    return directory / "train.jsonl"


def reward_even_first_token(completion_ids, **_):
    """Reward the responses whose first token has an even id."""
    return [1 if ids[0] % 2 == 0 else -1 for ids in completion_ids]


def reward_token_sum(completion_ids, **_):
    """Give nearly every response another reward, but none to about one in five."""
    return [None if ids[-1] % 5 == 0 else sum(ids) % 7 / 7 for ids in completion_ids]


def reward_until_killed(**columns):
    """Act as `reward_even_first_token`, but kill this process at rollout $KILL_AT_ROLLOUT."""
    if next(_rollout_counter) == int(os.environ.get("KILL_AT_ROLLOUT", 0)):
        os.kill(os.getpid(), signal.SIGKILL)
    return reward_even_first_token(**columns)


def build_trainer_arguments(trainer_name, dataset, output_directory, family="llava", **overrides):
    """Return a trainer's command line. An override of None omits that flag.

    The optimizer is SGD, because Adam would amplify rounding noise and hide a wrong loss scale.
    """
    values = {
        "model_name_or_path": get_tiny_model_path(family),
        "dataset_name": dataset,
        "output_dir": output_directory,
        "optim": "sgd",
        "learning_rate": 0.02,
        "max_grad_norm": 0,
        "lora_r": 4,
        "disable_tqdm": True,
        "use_cpu": True,
        **(TOY_RL_FLAGS if trainer_name in RL_TRAINERS else {}),
        **overrides,
    }
    return format_arguments(values)


def run_trainer(trainer_name, *args, **overrides):
    """Train in this process and return the output directory. See `build_trainer_arguments`."""
    return train_with_arguments(
        trainer_name, build_trainer_arguments(trainer_name, *args, **overrides)
    )


def load_weights(directory):
    """Return the saved adapter's or model's tensors, of which there must be some."""
    tensors = load_file(next(directory.glob("*model.safetensors")))
    assert tensors, f"{directory} has no weights"
    return tensors


def read_logged_metric(directory, name):
    """Return a metric's value at each step that has it, of which there must be one."""
    values = [line[name] for line in read_metrics(directory) if name in line]
    assert values, f"no step in {directory} logged {name!r}"
    return values


def start_process(command, **variables):
    """Start `command` at the repository root, with its ranks communicating over loopback."""
    return subprocess.Popen(
        command,
        cwd=REPOSITORY_ROOT,
        env={**os.environ, **LOOPBACK_ENVIRONMENT, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def train_with_arguments(trainer_name, arguments):
    """Train in this process with a command line, and return the output directory."""
    trainer_class = TRAINER_CLASSES[trainer_name]
    return train(trainer_class, parse_config(trainer_class, arguments))
