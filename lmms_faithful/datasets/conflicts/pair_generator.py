"""Generate pairs in two passes: count co-occurrences, then visit the scenes in a seeded order."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice
from random import Random
from typing import IO, NamedTuple

from pydantic import BaseModel
from tqdm import tqdm

from faithful_core.errors import UserError, exceeds_failure_budget
from judges.base import Failure
from lmms_eval_tasks.data.splits import SplitName
from lmms_faithful.datasets.conflicts.facts import SceneFacts, extract_facts
from lmms_faithful.datasets.conflicts.image_index import ImageIndex
from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions
from lmms_faithful.datasets.conflicts.pairs import ConflictQuestion, Pair, PairDraft
from lmms_faithful.datasets.conflicts.planning import PairPlanner
from lmms_faithful.datasets.conflicts.scenes import Scene
from lmms_faithful.datasets.conflicts.substitutes import PlausibilityModel
from lmms_faithful.datasets.conflicts.writers import DropReason, Writer, WriterOutput

_WRITER_BATCH_SIZE = 2_000


class BuildStatistics(BaseModel):
    """Counts of a build's images and writer calls, stored as `tally` in `build.json`."""

    images: int = 0
    without_photo: int = 0
    without_pair: int = 0
    drafts: int = 0
    failed_calls: int = 0
    dropped: Counter[str] = Counter()


class _SpoolEntry(NamedTuple):
    image: str | None
    facts: SceneFacts


class PairGenerator:
    """Generates the pairs of one build.

    Between the passes, facts are stored in the temporary file `spool`, so that memory use does not
    grow with the size of the annotations.
    """

    def __init__(self, options: ConflictBuildOptions, spool: IO[bytes]) -> None:
        self.statistics = BuildStatistics()
        self._options = options
        self._spool = spool
        self._spool_offsets: dict[str, int] = {}
        self._plausibility = PlausibilityModel()

    def add_scenes(self, scenes: Iterable[Scene], image_index: ImageIndex | None) -> None:
        """Run the first pass. With an `image_index`, a scene without an image file gets no pair."""
        for scene in tqdm(scenes, desc="Reading", unit="image", delay=2, disable=None):
            if scene.image_id in self._spool_offsets:
                raise UserError(
                    f"Image id {scene.image_id} occurs twice in the annotations. Remove one entry."
                )
            self.statistics.images += 1
            facts = extract_facts(scene)
            self._plausibility.add_scene(facts)
            image = None if image_index is None else image_index.find_image(scene.file_name)
            if image_index is not None and image is None:
                self.statistics.without_photo += 1
            else:
                self._spool_offsets[scene.image_id] = self._spool.tell()
                pickle.dump(_SpoolEntry(image, facts), self._spool)

    def generate_pairs(self, writer: Writer) -> Iterator[Pair]:
        """Run the second pass, and yield the pairs of one image after another."""
        drafts = islice(self._generate_drafts(), self._options.limit)
        current_image_id, seen_questions = None, set[str]()
        for batch in batched(drafts, _WRITER_BATCH_SIZE):
            outputs = writer.write_conflicts([(draft.plan, facts) for draft, facts in batch])
            self._check_failure_budget(outputs)
            for (draft, _), output in zip(batch, outputs, strict=True):
                if draft.image_id != current_image_id:
                    current_image_id, seen_questions = draft.image_id, set()
                if isinstance(output, ConflictQuestion) and output.question in seen_questions:
                    output = DropReason.DUPLICATE
                if isinstance(output, DropReason):
                    self.statistics.dropped[output.value] += 1
                elif isinstance(output, ConflictQuestion):
                    seen_questions.add(output.question)
                    yield Pair.from_draft(draft, output)

    def _check_failure_budget(self, outputs: Sequence[WriterOutput]) -> None:
        """Count a batch's calls, and raise if too many of all calls so far have failed."""
        statistics = self.statistics
        failures = [output for output in outputs if isinstance(output, Failure)]
        statistics.drafts += len(outputs)
        statistics.failed_calls += len(failures)
        if exceeds_failure_budget(statistics.failed_calls, statistics.drafts):
            raise UserError(
                f"{statistics.failed_calls} of {statistics.drafts} calls to the writer failed: "
                f"{failures[0].error}\nReplies are cached. Run the same command again to resume."
            )

    def _generate_drafts(self) -> Iterator[tuple[PairDraft, SceneFacts]]:
        options, rng = self._options, Random(self._options.seed)
        planner = PairPlanner(self._plausibility, options, rng)
        image_ids = sorted(self._spool_offsets)
        rng.shuffle(image_ids)
        image_counts: Counter[SplitName] = Counter()
        for image_id in tqdm(image_ids, desc="Writing", unit="image", delay=2, disable=None):
            self._spool.seek(self._spool_offsets[image_id])
            entry: _SpoolEntry = pickle.load(self._spool)
            # A quota, unlike a random assignment, gives both splits even with a few images.
            is_below_quota = image_counts["test"] < options.test_share * image_counts.total()
            split: SplitName = "test" if options.test_share == 1 or is_below_quota else "train"
            plans = planner.plan_pairs(entry.facts, "train" if options.same_wording else split)
            image_counts[split] += bool(plans)
            self.statistics.without_pair += not plans
            for plan in plans:
                yield PairDraft(split, image_id, entry.image, plan), entry.facts
