"""Run modules in evaluation mode during training."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def use_eval_mode(*modules: nn.Module) -> Iterator[None]:
    """Disable dropout and activation checkpointing in `modules`, and restore them on exit."""
    in_training = [child for module in modules for child in module.modules() if child.training]
    for module in in_training:
        module.training = False
    try:
        yield
    finally:
        for module in in_training:
            module.training = True
