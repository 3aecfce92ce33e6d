"""Decide which annotated objects are salient and unambiguous enough to ask about."""

from collections.abc import Sequence
from typing import NamedTuple

from lmms_faithful.datasets.conflicts import vocabulary
from lmms_faithful.datasets.conflicts.captions import CaptionMentions
from lmms_faithful.datasets.conflicts.scenes import Box, Scene, SceneObject
from lmms_faithful.datasets.conflicts.vocabulary import Noun

# Fractions of the image area. An object that no caption mentions is often occluded or mislabelled.
_MIN_AREA_IF_MENTIONED = 0.006
_MIN_AREA_IF_UNMENTIONED = 0.06
_MIN_AREA_WITHOUT_CAPTIONS = 0.008
_MIN_AREA_FOR_COUNTING = 0.02

_MAX_COUNT = 4
_BOX_FILL_FRACTION = 0.6  # assumed for an object without a segmentation mask
_DUPLICATE_IOU = 0.5  # from this IoU, two boxes of one class annotate the same object
_TRUNCATED_BOTTOM = 0.97  # a box that ends below this fraction of the height is truncated
_DOMINANT_AREA_RATIO = 6  # to be "the" instance, relative to all others of its class together

Candidates = Sequence[tuple[SceneObject, Noun]]
"""The objects that may belong to one class, each with its parsed name."""


class Subject(NamedTuple):
    """A salient object that a definite description, "the ...", identifies.

    Attributes:
        is_unique: False if the background has other instances, whose attributes are unknown.
    """

    box: Box
    area_fraction: float
    attributes: frozenset[str]
    is_unique: bool


class SalienceAnalyzer:
    """Assesses the objects of one scene by their boxes and by the captions."""

    def __init__(self, scene: Scene, mentions: CaptionMentions) -> None:
        self._scene = scene
        self._mentions = mentions
        width, height = scene.size or (
            max((instance.box.right for instance in scene.objects), default=0),
            max((instance.box.bottom for instance in scene.objects), default=0),
        )
        self._image_area = max(width * height, 1)

    def find_subject(self, object_class: str, candidates: Candidates) -> Subject | None:
        """Return the instance that "the `object_class`" identifies, if there is one."""
        is_exhaustive = bool(self._scene.categories)
        largest = max(
            (instance for instance, noun in candidates if noun.object_class == object_class),
            key=self._compute_area_fraction,
        )
        area_fraction = self._compute_area_fraction(largest)
        if not self._is_salient(object_class, largest):
            return None
        if object_class in vocabulary.RARELY_SINGLE and not is_exhaustive:
            return None
        if is_exhaustive and (len(candidates) > 1 or object_class in self._mentions.plural_classes):
            others = [instance for instance, _ in candidates if instance is not largest]
            other_area = sum(map(self._compute_area_fraction, others))
            if not 0 < _DOMINANT_AREA_RATIO * other_area <= area_fraction:
                return None
            return Subject(largest.box, area_fraction, frozenset(), is_unique=False)
        if any(
            noun.is_plural or largest.box.compute_iou(instance.box) < _DUPLICATE_IOU
            for instance, noun in candidates
        ):
            return None
        attributes = self._collect_attributes(object_class, largest.box, candidates)
        return Subject(largest.box, area_fraction, attributes, is_unique=True)

    def has_multiple_instances(self, object_class: str, candidates: Candidates) -> bool:
        """Return whether several instances are salient, and the captions, if any, use a plural."""
        is_confirmed = object_class in self._mentions.plural_classes or not self._scene.captions
        salient_count = sum(self._is_salient(object_class, instance) for instance, _ in candidates)
        return is_confirmed and salient_count > 1

    def count_instances(self, object_class: str, candidates: Candidates) -> int | None:
        """Return the number of instances, or None if viewers could disagree on it."""
        is_certain = (
            self._scene.categories
            and vocabulary.get_object_group(object_class).is_countable
            and len(candidates) <= _MAX_COUNT
            and (len(candidates) > 1 or object_class not in self._mentions.plural_classes)
            and all(
                noun.object_class
                and self._is_salient(object_class, instance)
                and self._compute_area_fraction(instance) >= _MIN_AREA_FOR_COUNTING
                for instance, noun in candidates
            )
        )
        return len(candidates) if is_certain else None

    def _collect_attributes(
        self, object_class: str, box: Box, duplicates: Candidates
    ) -> frozenset[str]:
        """Merge the attributes from the captions and from every annotation of one object."""
        attributes = set(self._mentions.attributes.get(object_class, ()))
        for instance, _ in duplicates:
            modifiers = vocabulary.normalize_text(instance.name).rpartition(" ")[0]
            attributes.update(*map(vocabulary.find_attributes, (modifiers, *instance.attributes)))
        if self._scene.size and box.bottom > _TRUNCATED_BOTTOM * self._scene.size[1]:
            attributes.discard("standing")  # not verifiable if the legs are outside the image
        typical = vocabulary.get_object_group(object_class).attributes
        # A color that is attributed to a person describes their skin or their clothes.
        allowed = typical if object_class == "person" else typical | vocabulary.COLORS
        return allowed & attributes

    def _is_salient(self, object_class: str, instance: SceneObject) -> bool:
        if instance.is_crowd or min(instance.box.width, instance.box.height) <= 0:
            return False
        area_fraction = self._compute_area_fraction(instance)
        if not self._scene.captions:
            return area_fraction >= _MIN_AREA_WITHOUT_CAPTIONS
        if object_class in self._mentions.classes:
            return area_fraction >= _MIN_AREA_IF_MENTIONED
        # A person that no caption mentions is usually a body part, or a face on a poster.
        return object_class != "person" and area_fraction >= _MIN_AREA_IF_UNMENTIONED

    def _compute_area_fraction(self, instance: SceneObject) -> float:
        return (instance.area or instance.box.area * _BOX_FILL_FRACTION) / self._image_area
