"""The cache of `--use_cache`: keyed by the weights, with finish reasons and without failures."""

from typing import Any

from lmms_eval.caching.response_cache import ResponseCache

from lmms_eval_tasks.integration.invocation import parse_model_args
from lmms_eval_tasks.integration.outputs import BackendOutput, get_attached_output
from lmms_eval_tasks.model_fingerprint import compute_model_fingerprint


def get_model_key(backend_name: Any, model_args: str | dict[str, Any] | None) -> Any:
    """Return `backend_name` with a fingerprint of the weights, if `model_args` names any.

    lmms-eval identifies a model by its arguments, which retraining does not change.
    """
    fingerprint = compute_model_fingerprint(parse_model_args(model_args))
    return f"{backend_name}@{fingerprint}" if fingerprint else backend_name


class MetadataResponseCache(ResponseCache):  # type: ignore[misc]
    """Stores a `BackendOutput` for our tasks, where lmms-eval stores only the text."""

    def finalize(self, *, success: bool, **kwargs: Any) -> None:
        """Keep the responses of a failed evaluation too, so that a retry requests only the rest.

        With several ranks that takes a barrier, which a rank that failed may never reach.
        """
        super().finalize(success=success or self._world_size == 1, **kwargs)

    def _extract_cacheable(self, response: Any) -> Any:
        output = get_attached_output(getattr(response, "token_counts", None))
        if output is None:
            return super()._extract_cacheable(response)
        # Crash recovery replays even invalid responses from the audit log. None is a cache miss.
        return None if output.response.find_failure() else output.to_json()

    def _is_valid_response(self, response: Any, request_type: str) -> bool:
        cacheable = self._extract_cacheable(response)
        return isinstance(cacheable, dict) or super()._is_valid_response(cacheable, request_type)

    def _lookup(self, cache_key: str) -> Any:
        cached = super()._lookup(cache_key)
        return BackendOutput.from_json(cached).to_result() if isinstance(cached, dict) else cached
