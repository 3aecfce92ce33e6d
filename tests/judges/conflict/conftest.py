import pytest

from judges.conflict.local_judge import LocalConflictJudge
from judges.conflict.nli import DEFAULT_CHECKPOINT
from judges.settings import JudgeSettings


@pytest.fixture(scope="session")
def judge(hub_model, tmp_path_factory):
    """The local judge with the real NLI model. Its tests share one model and one cache."""
    hub_model(DEFAULT_CHECKPOINT.name)
    cache_directory = tmp_path_factory.mktemp("nli_scores")
    return LocalConflictJudge(JudgeSettings(cache_dir=cache_directory, progress=False))
