"""A self-contained HTML page for labelling items, and the decisions file that it saves."""

import logging
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.hashing import hash_json
from faithful_core.images import encode_data_url
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row, normalize_column_name
from lmms_faithful.reporting.pages import render_page

MAX_ITEMS = 2_000  # about 150 MB with one image per item; browsers struggle with larger pages
CLEARED_CHOICE = "undecided"

_MAX_IMAGE_SIDE = 1024

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReviewField:
    """A labelled text.

    Attributes:
        name: The column in which edits are saved. A field without it is read-only.
        is_tabular: Whether the text has aligned columns, and so must not wrap.
    """

    label: str
    text: str
    name: str | None = None
    is_tabular: bool = False


@dataclass(frozen=True)
class ReviewItem:
    """One item to decide on.

    Attributes:
        id: Derive it from the content, so that a decision never applies to changed text.
        choices: Names of the review's choices that are valid for this item. Default: all.
        applied: The `choice` and `edits` that the item already has.
    """

    id: str
    fields: Sequence[ReviewField]
    image: Path | None = None
    choices: Sequence[str] | None = None
    applied: Mapping[str, object] | None = None


@dataclass(frozen=True)
class ReviewChoice:
    """A possible decision.

    Attributes:
        key: The keyboard shortcut: one letter or digit.
        edits: Whether choosing it focuses the editable fields instead of showing the next item.
        discards: Whether it removes the item. Any other choice of an edited item counts as a fix.
    """

    name: str
    key: str
    hint: str = ""
    edits: bool = False
    discards: bool = False


@dataclass(frozen=True)
class Review:
    """The content of a review page. The browser downloads the decisions as `file_name`.

    If `saves_cleared` is true, a decision that was cleared is saved as `CLEARED_CHOICE`.
    """

    title: str
    instructions: str
    choices: Sequence[ReviewChoice]
    items: Sequence[ReviewItem]
    file_name: str = "decisions.jsonl"
    saves_cleared: bool = False


@dataclass(frozen=True)
class Decision:
    """A reviewer's decision on one item.

    Attributes:
        edits: The new text of each changed field, by field name.
        location: The file and row that the decision was read from, for error messages.
    """

    choice: str
    edits: Mapping[str, str]
    location: str


def write_review_page(review: Review, path: Path) -> None:
    """Write `review` to `path` as one HTML file that needs no server and no network."""
    if not 0 < len(review.items) <= MAX_ITEMS:
        raise UserError(
            f"A review page must have 1 to {MAX_ITEMS:,} items, got {len(review.items):,}."
        )
    images = list(dict.fromkeys(item.image for item in review.items if item.image))
    image_indices: dict[Path | None, int] = {image: index for index, image in enumerate(images)}
    with ThreadPoolExecutor() as pool:
        encoded_images = list(pool.map(_encode_image, images))
    errors = {
        image: f"No image: {result}"
        for image, result in zip(images, encoded_images, strict=True)
        if isinstance(result, UserError)
    }
    if errors:
        first_error = next(iter(errors.values()))
        _logger.warning("%d of %d images are unreadable. %s", len(errors), len(images), first_error)
    items = [
        asdict(item) | {"image": None, "imageError": errors[item.image]}
        if item.image in errors
        else asdict(item) | {"image": image_indices.get(item.image)}
        for item in review.items
    ]
    data = {
        "storage": hash_json(review.title, [choice.name for choice in review.choices]),
        "fileName": review.file_name,
        "choices": [asdict(choice) for choice in review.choices],
        "items": items,
        "clearedChoice": CLEARED_CHOICE if review.saves_cleared else None,
        "images": [url if isinstance(url, str) else None for url in encoded_images],
    }
    render_page("review.html", path, review=review, data=data)


def _encode_image(path: Path) -> str | UserError:
    try:
        return encode_data_url(path, _MAX_IMAGE_SIDE)
    except UserError as error:
        return error


def read_decisions(
    path: Path, choices: Sequence[ReviewChoice], editable_fields: Collection[str] = ()
) -> dict[str, Decision]:
    """Read a decisions file and return the decisions by item id.

    Each row has the columns `id` and `choice`, and optionally any of `editable_fields`.
    """
    choice_names = {choice.name.lower(): choice.name for choice in choices}
    decisions: dict[str, Decision] = {}
    for raw_row in read_rows(path):
        row = Row(
            {normalize_column_name(name): cell for name, cell in raw_row.items()}, raw_row.location
        )
        item_id, choice = row.get_text("id"), row.get_text("choice")
        if choice.lower() not in choice_names:
            raise row.make_error(
                f"unknown choice {choice!r}. Use {', '.join(choice_names.values())}."
            )
        edits = {
            name: text
            for name in editable_fields
            if (text := (row.get_optional_text(name) or "").strip())
        }
        decision = Decision(choice_names[choice.lower()], edits, row.location)
        previous = decisions.setdefault(item_id, decision)
        if (previous.choice, previous.edits) != (decision.choice, decision.edits):
            raise row.make_error(
                f"{item_id} has a different decision at {previous.location}. Remove one of them."
            )
    return decisions
