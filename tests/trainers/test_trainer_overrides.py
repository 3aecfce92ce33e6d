"""Detect changes to the private `Trainer` methods that the trainers depend on."""

import inspect

import pytest
from transformers import Trainer

from tests.support.training_runs import TRAINER_CLASSES
from trainers.trainer_overrides import CheckpointingTrainer

OVERRIDES = {
    "_load_best_model",
    "_load_from_checkpoint",
    "_save",
    "_save_checkpoint",
    "_save_rng_state",
}


def get_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]


def find_private_overrides(cls):
    return {
        name
        for name, value in vars(cls).items()
        if inspect.isfunction(value)
        and name.startswith("_")
        and not name.endswith("__")
        and hasattr(Trainer, name)
    }


@pytest.mark.parametrize("name", sorted({*OVERRIDES, "save_model"}))
def test_override_has_signature_of_trainer_method(name):
    expected = get_parameters(getattr(Trainer, name))
    assert get_parameters(vars(CheckpointingTrainer)[name]) == expected


@pytest.mark.parametrize("trainer_class", TRAINER_CLASSES.values())
def test_private_overrides_are_in_one_class(trainer_class):
    classes = trainer_class.__mro__[: trainer_class.__mro__.index(Trainer)]
    overrides = {cls: names for cls in classes if (names := find_private_overrides(cls))}
    assert overrides == {CheckpointingTrainer: OVERRIDES}
