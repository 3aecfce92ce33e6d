"""Fixtures and settings that every test shares."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.mock_llm_server import MockLlmServer, reply_as_conflict_judge
from tests.support.prerequisites import skip_or_fail_in_ci

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """Skip tests that are marked `gpu` when there is no CUDA device."""
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    """Hide the developer's `FAITHFUL_*` variables, and give each test an empty cache directory."""
    for name in list(os.environ):
        if name.startswith("FAITHFUL_") and name != "FAITHFUL_TEST_DATA":
            monkeypatch.delenv(name)
    monkeypatch.setenv("FAITHFUL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def test_data():
    """Return the directory of third-party data, which is not part of this repository."""
    directory = os.environ.get("FAITHFUL_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        skip_or_fail_in_ci(f"FAITHFUL_TEST_DATA must name a directory, got {directory!r}")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def hub_model():
    """Return a function that checks that a Hub model is cached or reachable, and returns its id."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def require_model(model_id):
        if not try_to_load_from_cache(model_id, "config.json"):
            try:
                hf_hub_download(model_id, "config.json")
            except OSError as error:
                skip_or_fail_in_ci(f"cannot download {model_id}: {error}")
        return model_id

    return require_model


@pytest.fixture
def server(monkeypatch):
    """Start a mock LLM server on loopback and configure it as the judge."""
    with MockLlmServer(reply_as_conflict_judge) as server:
        monkeypatch.setenv("FAITHFUL_JUDGE", "openai/judge")
        monkeypatch.setenv("FAITHFUL_API_BASE", server.url)
        monkeypatch.setenv("FAITHFUL_ATTEMPTS", "1")
        yield server
