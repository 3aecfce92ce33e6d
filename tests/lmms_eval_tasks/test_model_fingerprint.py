import shutil

from huggingface_hub import constants

from lmms_eval_tasks.model_fingerprint import (
    compute_model_fingerprint,
    find_path_arguments,
    hash_model_directory,
)


def test_fingerprint_tracks_weights_and_config_but_not_results(tmp_path):
    def write_and_fingerprint(name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
        return compute_model_fingerprint({"pretrained": "org/absent", "peft": str(tmp_path)})

    names = ["adapter_model.safetensors", "processor_options.json", "vision_encoder/model.bin"]
    fingerprints = [*map(write_and_fingerprint, names)]
    assert len(set(fingerprints)) == 3
    assert write_and_fingerprint("results/run.json") == fingerprints[-1]
    assert (
        compute_model_fingerprint({"cache_dir": str(tmp_path), "model": "a name/with/no " * 99})
        is None
    )


def test_fingerprint_tracks_downloaded_hub_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--org--adapter"

    def download_and_fingerprint(commit):
        for name in (f"snapshots/{commit}/adapter_config.json", "refs/main"):
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_text(commit)
        return compute_model_fingerprint({"peft": "org/adapter"})

    assert None is not download_and_fingerprint("a" * 40) != download_and_fingerprint("b" * 40)


def test_hash_model_directory_tracks_content_of_top_level_files(tmp_path):
    original = tmp_path / "original"
    original.mkdir()
    (original / "model.safetensors").write_text("1")
    copy = shutil.copytree(original, tmp_path / "copy")
    for name in ("optimizer.pt", "trainer_state.json"):
        (copy / name).write_text("1")

    expected = hash_model_directory(original)
    assert hash_model_directory(copy, exclude=["trainer_state.json"]) == expected
    assert hash_model_directory(copy) != expected
    (original / "model.safetensors").write_text("2")
    assert hash_model_directory(original) != expected


def test_find_path_arguments_tells_relative_path_from_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private/rl").mkdir(parents=True)
    arguments = {"pretrained": "acme/vlm", "peft": "private/rl", "mode": "private", "size": 2}
    assert find_path_arguments(arguments) == ["peft"]
