"""`python -m trainers`: run a recipe under a named accelerate config, for one seed or several."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.exit_handling import exit_on_error
from trainers.launch import TRAINER_CLASS_PATHS, build_trainer_command, run_command
from trainers.recipe_files import (
    ACCELERATE_CONFIG_DIRECTORY,
    RECIPE_DIRECTORY,
    list_builtin_files,
    read_recipe,
)

_ACCELERATE_OPTIONS = {
    "num_processes": "Total number of processes over all machines. Default: one per GPU.",
    "num_machines": "Number of machines that take part in the run.",
    "machine_rank": "Index of this machine, counted from 0.",
    "main_process_ip": "IP address of the machine with rank 0.",
    "main_process_port": "Port on which the machine with rank 0 listens.",
}


def build_launch_commands(arguments: Sequence[str]) -> list[list[str]]:
    """Return the `accelerate launch` command of each seed, or one command without `--seeds`."""
    options, trainer_arguments = _build_parser().parse_known_args(arguments)
    recipe = read_recipe(options.config) if options.config else None
    trainer_name = options.trainer or (recipe and recipe.trainer)
    if trainer_name not in TRAINER_CLASS_PATHS:
        raise UserError(
            "Pass --trainer, or a --config whose `trainer` is one of: "
            f"{', '.join(TRAINER_CLASS_PATHS)}."
        )
    output_directory = options.output_dir or (recipe and recipe.flags.get("output_dir"))
    if not output_directory:
        raise UserError("--output_dir is required, on the command line or in --config.")
    if recipe:
        trainer_arguments = ["--config", options.config, *trainer_arguments]
    accelerate_options = []
    for name in _ACCELERATE_OPTIONS:
        if (value := getattr(options, name)) is not None:
            accelerate_options += [f"--{name}", value]
    arguments_by_run = [
        [f"--seed={seed}", f"--output_dir={Path(output_directory, f'seed-{seed}')}"]
        for seed in options.seeds or ()
    ] or [[f"--output_dir={output_directory}"]]
    return [
        build_trainer_command(
            trainer_name,
            [*trainer_arguments, *run_arguments],
            options.accelerate_config,
            accelerate_options,
        )
        for run_arguments in arguments_by_run
    ]


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m trainers",
        description="Launch a trainer. Flags that are not listed here are passed to the trainer: "
        "see, for example, `python -m trainers.sft --help`.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--list", action="store_true", help="List the built-in recipes and accelerate configs."
    )
    parser.add_argument("--config", help="Recipe to run: a YAML file or a built-in recipe's name.")
    parser.add_argument(
        "--trainer",
        choices=TRAINER_CLASS_PATHS,
        help="Training method. Default: the recipe's `trainer`.",
    )
    parser.add_argument("--output_dir", help="Directory for the weights, checkpoints and logs.")
    parser.add_argument(
        "--seeds", type=int, nargs="+", help="Train once per seed, into OUTPUT_DIR/seed-N."
    )
    parser.add_argument(
        "--accelerate_config",
        help="Path of an accelerate config file, or one of: "
        f"{', '.join(list_builtin_files(ACCELERATE_CONFIG_DIRECTORY))}.",
    )
    for name, description in _ACCELERATE_OPTIONS.items():
        parser.add_argument(f"--{name}", help=description)
    return parser


def main() -> None:
    """List the built-in files, or launch the runs one after another."""
    if _build_parser().parse_known_args()[0].list:
        for directory in (RECIPE_DIRECTORY, ACCELERATE_CONFIG_DIRECTORY):
            for name, path in list_builtin_files(directory).items():
                print(f"{name:24}{path}")
        return
    with exit_on_error():
        for command in build_launch_commands(sys.argv[1:]):
            run_command(command)


if __name__ == "__main__":
    main()
