"""The entry point that registers `hf_vlm`.

Every lmms-eval run imports this module, so it imports no model code.
"""

from typing import Any


def create_manifest() -> Any:
    """Return the manifest of `hf_vlm`.

    lmms-eval loads its entry points while it is being imported, and calls those that are callable.
    A manifest built at import time would cause a circular import when this module is loaded first.
    """
    from lmms_eval.models.registry_v2 import ModelManifest

    return ModelManifest("hf_vlm", chat_class_path="adapters.lmms_backend.HfVlm")
