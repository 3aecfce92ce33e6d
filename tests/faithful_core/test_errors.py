import pytest
from pydantic import BaseModel, ValidationError, field_validator

from faithful_core.errors import exceeds_failure_budget, format_validation_error


class Config(BaseModel):
    sizes: list[int]

    @field_validator("sizes")
    @classmethod
    def require_sizes(cls, sizes):
        if not sizes:
            raise ValueError("must not be empty.")
        return sizes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"sizes": [1, null, null]}', "`sizes.1`: Input should be a valid integer"),
        ('{"sizes": []}', "`sizes`: must not be empty"),
        ("[]", "Input should be an object"),
    ],
)
def test_format_validation_error_gives_path_and_message_of_first_error(text, expected):
    with pytest.raises(ValidationError) as raised:
        Config.model_validate_json(text)
    assert format_validation_error(raised.value) == expected


@pytest.mark.parametrize(
    ("failure_count", "total_count", "expected"),
    [(0, 0, False), (1, 20, False), (1, 19, True), (5, 100, False), (6, 100, True)],
)
def test_failure_budget_allows_exactly_five_percent(failure_count, total_count, expected):
    assert exceeds_failure_budget(failure_count, total_count) is expected
