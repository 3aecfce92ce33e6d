import pytest

from tests.support.training_runs import write_training_rows


@pytest.fixture(autouse=True)
def use_shared_cache(isolated_environment, monkeypatch, tmp_path_factory):
    """Share one cache, so that the sample charts that decontamination reads are rendered once."""
    monkeypatch.setenv("FAITHFUL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "training"))


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    return write_training_rows(tmp_path_factory.mktemp("rows"))
