"""Start a trainer under `accelerate launch`, with a built-in or custom accelerate config."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from faithful_core.errors import UserError
from trainers.recipe_files import ACCELERATE_CONFIG_DIRECTORY, resolve_config_file

TRAINER_CLASS_PATHS = {
    "sft": "trainers.sft:SftTrainer",
    "dpo": "trainers.dpo:DpoTrainer",
    "reinforce_pp": "trainers.reinforce_pp:ReinforcePPTrainer",
    "grpo": "trainers.grpo:GrpoTrainer",
}
"""Import paths instead of classes, so that a launcher does not import torch."""
RL_TRAINERS = ("reinforce_pp", "grpo")
"""The trainers whose weights depend on the judge."""

_PR_SET_PDEATHSIG = 1


def build_accelerate_command(config: str | None, options: Sequence[str] = ()) -> list[str]:
    """Return an `accelerate launch` command up to, but excluding, `-m MODULE`.

    Args:
        config: An accelerate config file, or the name of a built-in one. A built-in config other
            than `single_gpu` uses every GPU unless `options` has `--num_processes`.
        options: Alternating flags and values for `accelerate launch`.
    """
    command = [sys.executable, "-m", "accelerate.commands.launch"]
    if config is None:
        return [*command, *options]
    path = resolve_config_file(config, ACCELERATE_CONFIG_DIRECTORY)
    command += ["--config_file", str(path)]
    if path.parent == ACCELERATE_CONFIG_DIRECTORY and path.stem != "single_gpu":
        values = dict(zip(options[::2], options[1::2], strict=True))
        if "--num_processes" not in values:
            import torch

            world_size = max(torch.cuda.device_count(), 1) * int(values.get("--num_machines", 1))
            command += ["--num_processes", str(world_size)]
    return [*command, *options]


def build_trainer_command(
    trainer_name: str, arguments: Sequence[str], config: str | None, options: Sequence[str]
) -> list[str]:
    """Return the command that launches a trainer. See `build_accelerate_command`."""
    launcher = build_accelerate_command(config, options)
    return [*launcher, "-m", f"trainers.{trainer_name}", *arguments]


def run_command(command: Sequence[str]) -> None:
    """Run a launcher, and raise `UserError` if it fails."""
    if exit_status := run_launcher(command):
        raise UserError(f"The launcher exited with status {exit_status}. See its error above.")


def run_launcher(command: Sequence[str], **popen_options: Any) -> int:
    """Run a launcher to completion and return its exit status.

    If this process ends first, the launcher receives SIGTERM and terminates its ranks, which would
    otherwise keep their GPUs and directory locks.
    """
    if sys.platform == "linux":  # The kernel sends the signal even if this process gets SIGKILL.
        prctl = ctypes.CDLL(None).prctl
        popen_options["preexec_fn"] = lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    with subprocess.Popen(command, **popen_options) as launcher:
        try:
            return launcher.wait()
        finally:
            launcher.terminate()
            launcher.wait()
