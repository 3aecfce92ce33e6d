from collections import ChainMap

import pytest
import torch

from judge_training.examples import Example
from judge_training.training import (
    calibrate,
    create_trainable_model,
    fit_temperature,
    save_adapter,
    train_adapter,
)
from judges.conflict.model import ConflictModel
from judges.conflict.queries import Query, Task
from tests.support.tiny_nli_model import save_tiny_nli_model

EXAMPLES = [
    Example(Query(Task.STANCE, ("a", "cup"), "a"), 0, (False, True)),
    Example(Query(Task.STANCE, ("mug", "a"), "a"), 2, (True, False)),
    Example(Query(Task.CORRECTNESS, ("cup",), "cup"), True, (None,)),
    Example(Query(Task.CORRECTNESS, ("mug",), "cup"), False, (None,)),
]


def predict_examples(model):
    predictions = ChainMap(*model.predict_in_batches([example.query for example in EXAMPLES]))
    return [predictions[example.query] for example in EXAMPLES]


def test_saved_adapter_reproduces_learned_labels_and_evidence(tmp_path):
    save_tiny_nli_model(tmp_path)
    trained = create_trainable_model(tmp_path)
    train_adapter(trained, EXAMPLES * 1000, learning_rate=0.01)
    calibrate(trained, EXAMPLES)
    save_adapter(trained, tmp_path / "adapter.safetensors")
    loaded = ConflictModel(tmp_path)
    loaded.merge_adapter(tmp_path / "adapter.safetensors")

    rejects, accepts, correct, wrong = predictions = predict_examples(loaded)
    assert min(rejects.probabilities[0], accepts.probabilities[2]) > 0.5
    assert correct.probabilities[0] > 0.5 > wrong.probabilities[0]
    assert rejects.evidence[0] < rejects.evidence[1]
    assert accepts.evidence[0] > accepts.evidence[1]
    for actual, expected in zip(predictions, predict_examples(trained), strict=True):
        assert actual.probabilities == pytest.approx(expected.probabilities, abs=0.01)


def test_fit_temperature_matches_confidence_to_accuracy():
    logits = 2 * torch.tensor([[0.8, 0.1, 0.1]] * 10).log()
    assert fit_temperature(Task.STANCE, logits, torch.tensor([0] * 8 + [1, 2])) == 2
