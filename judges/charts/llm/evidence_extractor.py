"""Extract a chart's evidence from its image. The model sees neither question nor response."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from faithful_core.hashing import hash_json
from judges.base import Failure
from judges.charts.evidence import Evidence
from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.prompts import load_prompt
from judges.settings import JudgeSettings


class VisionJudge:
    """Extracts `Evidence` from chart images with a vision model."""

    def __init__(self, settings: JudgeSettings, model: str) -> None:
        self.model = model
        self._client = LlmClient(settings, model, is_vision=True)
        self._prompt = load_prompt("chart_evidence", settings)
        self.usage = self._client.usage

    def describe(self) -> dict[str, Any]:
        """Return the model, settings and prompt hash that identify this judge."""
        return {"model": self.model, **self._client.describe(), "prompt": hash_json(self._prompt)}

    def read(self, images: Sequence[Path]) -> list[Evidence | Failure]:
        """Return the evidence in each image. Results are cached by image content, across runs."""
        if not images:
            return []
        return self._client.ask_all(
            [Request(self._prompt, {}, Evidence, image) for image in images]
        )


def create_vision_judge(settings: JudgeSettings) -> VisionJudge | None:
    """Create the judge for `settings.vision_judge`, or else `settings.judge`; None for "local"."""
    model = settings.llm_vision_judge
    return VisionJudge(settings, model) if model else None
