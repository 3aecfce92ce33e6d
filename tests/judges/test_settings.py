import pytest

from faithful_core.errors import InvalidArgumentError, UserError
from judges.settings import read_settings


def test_api_key_in_environment_does_not_select_llm_judge(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-present")
    assert read_settings().is_local


@pytest.mark.parametrize(
    "name", ["FAITHFUL_CONCURRENCY", "FAITHFUL_PROMPT_DIR", "FAITHFUL_JUDGE_ARGS"]
)
def test_invalid_variable_is_named_despite_other_override(monkeypatch, name):
    monkeypatch.setenv(name, "lots")
    with pytest.raises(UserError, match=f"^{name}"):
        read_settings(tolerance=0.1)


def test_invalid_override_is_named_instead_of_its_variable(monkeypatch):
    monkeypatch.setenv("FAITHFUL_TOLERANCE", "0.1")
    with pytest.raises(InvalidArgumentError) as raised:
        read_settings(tolerance=5)
    assert raised.value.name == "tolerance"
    assert str(raised.value) == "tolerance: Input should be less than 1, got 5."


def test_override_of_none_falls_back_to_variable(monkeypatch):
    monkeypatch.setenv("FAITHFUL_TOLERANCE", "5")
    with pytest.raises(UserError, match=r"^FAITHFUL_TOLERANCE: .*got 5\.$"):
        read_settings(tolerance=None)


@pytest.mark.parametrize("value", ['["sk-secret"]', '{"api_key": "sk-secret"'])
def test_invalid_judge_args_are_not_echoed(monkeypatch, value):
    monkeypatch.setenv("FAITHFUL_JUDGE_ARGS", value)
    with pytest.raises(UserError, match="FAITHFUL_JUDGE_ARGS") as raised:
        read_settings()
    assert "sk-secret" not in str(raised.value)
