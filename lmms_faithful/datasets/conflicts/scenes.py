"""The annotations of one image, independent of the source format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Box(NamedTuple):
    """A bounding box, in pixels from the top left corner."""

    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        """The x coordinate of the right edge."""
        return self.left + self.width

    @property
    def bottom(self) -> float:
        """The y coordinate of the bottom edge."""
        return self.top + self.height

    @property
    def area(self) -> float:
        """The area in square pixels."""
        return self.width * self.height

    def compute_overlap_width(self, other: "Box") -> float:
        """Return the length of the intersection of the two boxes' x ranges."""
        return max(0, min(self.right, other.right) - max(self.left, other.left))

    def compute_overlap_height(self, other: "Box") -> float:
        """Return the length of the intersection of the two boxes' y ranges."""
        return max(0, min(self.bottom, other.bottom) - max(self.top, other.top))

    def compute_iou(self, other: "Box") -> float:
        """Return the intersection over union of the two boxes."""
        intersection = self.compute_overlap_width(other) * self.compute_overlap_height(other)
        return intersection / (self.area + other.area - intersection) if intersection else 0


class SceneObject(NamedTuple):
    """An annotated object.

    Attributes:
        area: The area of the segmentation mask, if there is one.
        is_crowd: Whether the box covers many instances.
    """

    name: str
    box: Box
    attributes: list[str]
    area: float | None = None
    is_crowd: bool = False


class Relationship(NamedTuple):
    """An annotated relationship, such as cat (`subject`), on, bed (`landmark`)."""

    subject: SceneObject
    predicate: str
    landmark: SceneObject


class AnnotatedQuestion(NamedTuple):
    """A question and its answer from the source annotations."""

    text: str
    answer: str


@dataclass(frozen=True)
class Scene:
    """The annotations of one image.

    Attributes:
        size: The width and height in pixels, if known.
        tags: Further words for the image's content, such as synonyms or its location.
        categories: The exhaustively annotated category names. Empty for scene graphs.
    """

    image_id: str
    file_name: str
    size: tuple[float, float] | None
    objects: Sequence[SceneObject]
    relationships: Sequence[Relationship] = ()
    questions: Sequence[AnnotatedQuestion] = ()
    captions: Sequence[str] = ()
    tags: Sequence[str] = ()
    categories: frozenset[str] = frozenset()
