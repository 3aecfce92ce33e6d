import pytest
import torch
from PIL import Image

from adapters.loading import load
from adapters.prompts import ask
from tests.support.tiny_models import get_tiny_model_path


def compute_features(family, colour="red", weight_offset=0.0, **config):
    """Return a newly loaded model's features, and whether its vision encoder ran."""
    vlm, calls = load(get_tiny_model_path(family)), []
    vlm.model.requires_grad_(False)
    vlm.base_model.config.update(config)
    next(vlm.vision_encoder.parameters()).add_(weight_offset)
    encoder = next(
        m for name, m in vlm.base_model.named_modules() if "vis" in name.rpartition(".")[2]
    )
    encoder.register_forward_hook(lambda *_: calls.append(1))
    prompts = vlm.prompter.encode([ask(Image.new("RGB", (60, 40), colour), "what is it?")])
    return vlm.vision_encoder.compute_features(prompts)[0], bool(calls)


@pytest.mark.parametrize("family", ["llava", "instructblip"])
def test_disk_cache_hits_only_for_equal_weights_and_pixels(family, tmp_path, monkeypatch):
    expected, _ = compute_features(family)
    monkeypatch.setenv("FAITHFUL_FEATURE_DIR", str(tmp_path))
    assert compute_features(family)[1]
    cached, encoder_ran = compute_features(family, use_cache=False)  # as a trainer sets it
    assert not encoder_ran
    assert torch.equal(cached, expected)
    assert compute_features(family, "blue")[1]
    assert compute_features(family, weight_offset=0.01)[1]


def test_disk_cache_misses_for_other_feature_layer(tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_FEATURE_DIR", str(tmp_path))
    compute_features("llava", vision_feature_layer=-1)
    assert compute_features("llava", vision_feature_layer=-2)[1]


def test_disk_cache_rewrites_corrupt_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_FEATURE_DIR", str(tmp_path))
    expected, _ = compute_features("llava")
    [file] = tmp_path.glob("*/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert torch.equal(compute_features("llava")[0], expected)
    assert not compute_features("llava")[1]
