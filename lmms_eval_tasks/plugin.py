"""The entry point that registers our tasks with lmms-eval.

lmms-eval 0.7 has no entry-point group for tasks. It loads the group `lmms_eval.models` before it
indexes tasks, so an entry in that group installs our patches.
"""

from functools import cache

from lmms_eval_tasks.integration.patches import install_patches


@cache
def register() -> tuple[()]:
    """Patch lmms-eval once, and return the empty tuple of model manifests that the group needs."""
    install_patches()
    return ()
