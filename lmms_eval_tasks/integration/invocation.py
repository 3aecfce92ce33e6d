"""Find out how lmms-eval was called: the backend, its arguments and the output path.

A run must record these, and lmms-eval passes none of them to a task. So they are read from the
stack frames of the `evaluate` and `simple_evaluate` calls that are running the task.
"""

import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmms_eval.utils import simple_parse_args_string

from faithful_core.redaction import make_redactor, redact_secrets

_DEFAULT_OUTPUT_PATH = "results"
_MODEL_NAME_ARGUMENTS = ("pretrained", "model", "model_version", "model_name", "model_id", "path")


@dataclass(frozen=True)
class Invocation:
    """The arguments of one lmms-eval evaluation.

    Attributes:
        backend_name: The value of `--model`, or the backend's class name.
        backend: The backend instance.
        model_args: `--model_args`, with secrets redacted.
        redact_secrets: Redacts the secrets of `--model_args` and of the environment in a value.
        uses_cache: Whether `--use_cache` was passed.
        has_launcher: Whether `--launcher_args` starts a judge's server after generation.
        output_path: `--output_path`, or its default.
        seed: The torch seed.
        tasks: Every task of the evaluation, including stock ones.
        cli_args: The parsed command line, or None under the Python API.
    """

    backend_name: str
    backend: Any
    model_args: dict[str, Any]
    redact_secrets: Callable[[Any], Any]
    uses_cache: bool
    has_launcher: bool
    output_path: Path
    seed: int | None
    tasks: list[Any]
    cli_args: Any

    @property
    def model_name(self) -> str:
        """The name of the model, followed by that of its adapter if it has one."""
        arguments = self.model_args
        base = next((arguments[name] for name in _MODEL_NAME_ARGUMENTS if name in arguments), None)
        parts = (base, arguments.get("peft"))
        return " + ".join(str(part) for part in parts if part) or self.backend_name

    @property
    def model_directory(self) -> Path:
        """The parent of the model's run directories, which also holds lmms-eval's result files."""
        name = "__".join(self.model_name.rpartition(" + ")[2].split("/")[-2:])
        return self.output_path / re.sub(r"[^\w.-]+", "__", name).lstrip(".")


def parse_model_args(model_args: str | dict[str, Any] | None) -> dict[str, Any]:
    """Return `model_args` as a dict, from any form that lmms-eval accepts."""
    if isinstance(model_args, str):
        return dict(simple_parse_args_string(model_args))
    return model_args or {}


def get_current_invocation() -> Invocation:
    """Return the arguments of the lmms-eval evaluation that is on the call stack."""
    variables: dict[str, Any] = {}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        is_evaluate_call = frame.f_code.co_name in ("evaluate", "simple_evaluate")
        if is_evaluate_call and frame.f_globals["__name__"] == "lmms_eval.evaluator":
            variables |= frame.f_locals
    model, backend = variables.get("model"), variables.get("lm")
    model_args = parse_model_args(variables.get("model_args"))
    output_paths = (
        getattr(variables.get(name), "output_path", None)
        for name in ("cli_args", "evaluation_tracker")
    )
    return Invocation(
        backend_name=model if isinstance(model, str) else type(backend).__name__,
        backend=backend,
        model_args=redact_secrets(model_args),
        redact_secrets=make_redactor(model_args),
        uses_cache=variables.get("response_cache") is not None,
        has_launcher=variables.get("eval_server_launcher") is not None,
        output_path=Path(next(filter(None, output_paths), _DEFAULT_OUTPUT_PATH)),
        seed=variables.get("torch_random_seed"),
        tasks=[task_output.task for task_output in variables.get("eval_tasks", [])],
        cli_args=variables.get("cli_args"),
    )
