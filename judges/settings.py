"""Judge configuration, read from `FAITHFUL_*` environment variables."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import DirectoryPath, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from faithful_core.errors import InvalidArgumentError, UserError, get_first_field_error

LOCAL = "local"


class JudgeSettings(BaseSettings):
    """The judge and its options. Each field has a variable: `judge` is `FAITHFUL_JUDGE`."""

    model_config = SettingsConfigDict(env_prefix="FAITHFUL_", env_ignore_empty=True, frozen=True)

    dry_run: ClassVar[bool] = False

    judge: str = LOCAL
    api_base: str | None = None
    escalation_judge: str | None = None
    escalation_threshold: float = Field(default=0.98, ge=0, le=1)
    concurrency: int = Field(default=64, ge=1)
    requests_per_minute: float | None = Field(default=None, gt=0)
    cache_dir: Path = Path("~/.cache/lmms-faithful")
    prompt_dir: DirectoryPath | None = None
    timeout: float = Field(default=120, gt=0)
    attempts: int = Field(default=5, ge=1)
    judge_args: dict[str, Any] = {}
    progress: bool = True

    tolerance: float = Field(default=0.15, ge=0, lt=1)
    chart_method: Literal["checks", "llm"] = "checks"
    vision_api_base: str | None = None
    vision_api_key: SecretStr | None = None
    vision_judge: str | None = None
    trust_tables: bool = False

    @field_validator("judge")
    @classmethod
    def _normalize_judge_name(cls, name: str) -> str:
        return LOCAL if name.strip().lower() == LOCAL else name.strip()

    @property
    def is_local(self) -> bool:
        """Whether the built-in judges are selected instead of an LLM."""
        return self.judge == LOCAL

    @property
    def llm_judge(self) -> str | None:
        """The LLM that judges responses: `judge`, or under `local` the escalation judge."""
        return _parse_llm_name(self.escalation_judge) if self.is_local else self.judge

    @property
    def llm_vision_judge(self) -> str | None:
        """The LLM that reads charts: `vision_judge`, or else `judge`. None for `local`."""
        return _parse_llm_name(self.vision_judge or self.judge)


def _parse_llm_name(name: str | None) -> str | None:
    name = (name or "").strip()
    return None if name.lower() in ("", LOCAL) else name


class DryRunSettings(JudgeSettings):
    """Settings under which an LLM judge estimates its usage and sends no request."""

    dry_run: ClassVar[bool] = True


def read_settings(**overrides: Any) -> JudgeSettings:
    """Read the settings from the environment.

    Args:
        **overrides: Fields of `JudgeSettings` that take precedence. None means "not given".

    Raises:
        InvalidArgumentError: An override is invalid.
        UserError: A `FAITHFUL_*` variable is invalid.
    """
    overrides = {name: value for name, value in overrides.items() if value is not None}
    try:
        return JudgeSettings(**overrides)
    except ValidationError as error:
        field_error = get_first_field_error(error)
        name = str(field_error.location[0])
        # `judge_args` may hold an API key.
        value = "" if name == "judge_args" else f", got {field_error.value}"
        reason = f"{field_error.message}{value}."
        if name in overrides:
            raise InvalidArgumentError(name, reason) from None
        raise UserError(f"FAITHFUL_{name.upper()}: {reason}") from None
    except SettingsError as error:  # `judge_args` is the only field that is parsed as JSON
        raise UserError(f"FAITHFUL_JUDGE_ARGS is not valid JSON: {error.__cause__}.") from None
