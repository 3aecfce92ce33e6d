"""The options of `build conflicts`."""

from dataclasses import dataclass

from faithful_core.errors import InvalidArgumentError
from lmms_eval_tasks.mmmc.rows import CONFLICT_TYPES

TEMPLATE_WRITER = "templates"


@dataclass(frozen=True)
class ConflictBuildOptions:
    """The options of a build, which docs/building-data.md describes.

    The field names are stored in `build.json` and are part of the step hashes of `study`.
    `writer` is `TEMPLATE_WRITER` or a litellm model id.
    """

    writer: str = TEMPLATE_WRITER
    types: tuple[str, ...] = CONFLICT_TYPES
    pairs_per_image: int = 4
    test_share: float = 0.1
    same_wording: bool = False
    limit: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.types or not set(self.types) <= set(CONFLICT_TYPES):
            raise InvalidArgumentError(
                "types",
                f"expected one or more of {', '.join(CONFLICT_TYPES)}, "
                f"got {','.join(self.types)!r}.",
            )
