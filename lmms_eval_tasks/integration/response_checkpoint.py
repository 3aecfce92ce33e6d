"""Save responses as they arrive, so that an interrupted evaluation can resume."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError
from faithful_core.files import JsonlLog
from lmms_eval_tasks.integration.outputs import BackendOutput

Generate = Callable[[Sequence[Any]], list[BackendOutput]]

_logger = logging.getLogger(__name__)

_VERIFIED_RESPONSE_COUNT = 4


class ResponseCheckpoint:
    """One rank's responses to one task, in a file that exists until the run is judged.

    Args:
        path: The file. Its name must identify the model, the rows and the settings.
        verify_model: Whether the model may have changed under the same name, as it can behind a
            server's address. Some of the saved responses are then generated again.
    """

    def __init__(self, path: Path, *, verify_model: bool) -> None:
        self._log = JsonlLog(path, skip_invalid_lines=True)
        self._verify_model = verify_model

    def restore_outputs(
        self, requests: Mapping[int, Any], generate: Generate
    ) -> dict[int, BackendOutput]:
        """Return the saved outputs by row index, or none if the model now responds differently."""
        outputs = {
            row: BackendOutput.from_json(fields)
            for row, fields in self._log.read()
            if row in requests
        }
        if not outputs:
            return {}
        if self._verify_model and not self._can_reproduce(outputs, requests, generate):
            _logger.warning("The model's responses have changed. Discarding %s", self._log.path)
            self.delete()
            return {}
        _logger.warning(
            "Resuming from %d of %d responses in %s", len(outputs), len(requests), self._log.path
        )
        return outputs

    def save_outputs(self, outputs: Mapping[int, BackendOutput]) -> None:
        """Save `outputs`, which are keyed by row index. Failed generations are not saved."""
        self._log.append(
            [row, output.to_json()]
            for row, output in outputs.items()
            if not output.response.find_failure()
        )

    def delete(self) -> None:
        """Delete the file."""
        self._log.delete()

    def _can_reproduce(
        self, outputs: Mapping[int, BackendOutput], requests: Mapping[int, Any], generate: Generate
    ) -> bool:
        texts = {row: output.response.text or "" for row, output in outputs.items()}
        rows = sorted(texts, key=lambda row: -len(texts[row]))[:_VERIFIED_RESPONSE_COUNT]
        new_texts = [output.response.text for output in generate([requests[row] for row in rows])]
        if None in new_texts:
            raise UserError(
                f"The backend returned no response. Its {len(outputs):,} earlier responses are "
                f"kept in {self._log.path}, and the same command resumes from them."
            )
        return new_texts == [texts[row] for row in rows]
