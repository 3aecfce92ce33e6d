"""The content of a chart, as read from a table, by a vision judge or by a person."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_CELLS = 20_000
MAX_LABEL_CHARACTERS = 1_000

# Accepts 2019 for "2019" and null for an empty cell, as people and models write them in JSON.
Text = Annotated[
    str,
    Field(max_length=MAX_LABEL_CHARACTERS),
    BeforeValidator(lambda value: "" if value is None else value),
]


class FrozenModel(BaseModel):
    """An immutable, hashable model that rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    def replace(self, **changes: object) -> Self:
        """Return a copy with `changes` applied, without validating them."""
        return self.model_copy(update=changes)


# The names, docstrings and descriptions of Series and Evidence are sent to the vision judge as
# its reply schema, and are part of its cache keys.
class Series(FrozenModel):
    """One line, one colour of bars, or the slices of a pie."""

    name: Text = ""
    values: tuple[Text, ...] = Field(
        description='One for each category, as printed: "45%", "$1,200". "" where there is none.'
    )
    color: Text = ""


class Evidence(FrozenModel):
    """A field that is empty is unknown, and claims about it are uncertain."""

    title: Text = ""
    chart_type: Text = Field(default="", description='Such as "horizontal bar", "line" or "pie".')
    category_axis: Text = ""
    value_axis: Text = ""
    unit: Text = Field(default="", description='Of the values, such as "%" or "million euros".')
    categories: tuple[Text, ...] = Field(min_length=1)
    series: tuple[Series, ...] = Field(min_length=1)
    visual_facts: tuple[Text, ...] = Field(
        default=(), description="What else can be seen, a short sentence each."
    )

    @model_validator(mode="after")
    def _validate_shape(self) -> Self:
        if len(self.categories) * len(self.series) > MAX_CELLS:
            raise ValueError(f"more than {MAX_CELLS:,} values")
        for series in self.series:
            if len(series.values) != len(self.categories):
                raise ValueError(
                    f"series {series.name!r} has {len(series.values)} values "
                    f"for {len(self.categories)} categories"
                )
        return self
