"""Reject a judge whose requests would reach the tested model."""

import os
from collections.abc import Mapping
from typing import Any

from judges.llm.endpoint import reject_self_judging
from judges.settings import JudgeSettings


def check_judge_server(
    settings: JudgeSettings, backend_name: str, model_args: Mapping[str, Any]
) -> None:
    """Raise `JudgeUnavailableError` if the judge inherits the server of the tested model.

    lmms-eval's API backends and litellm read the same variables.
    """
    url = model_args.get("base_url") or model_args.get("api_base")
    if not url and any(name in backend_name.lower() for name in ("openai", "litellm")):
        url = os.environ.get("OPENAI_API_BASE") or os.environ.get("OPENAI_BASE_URL")
    # A redacted login would be read as an IPv6 address.
    reject_self_judging(settings, str(url).replace("[hidden]@", "") if url else None)
