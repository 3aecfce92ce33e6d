"""Import litellm with no network access. This takes seconds, so import this module lazily."""

import gc
import os
import warnings

# Without these, litellm fetches two tables from GitHub and reads a `.env` file.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")

_was_collecting = gc.isenabled()
gc.disable()  # the import creates many long-lived objects, which each collection would traverse
try:
    import litellm
finally:
    if _was_collecting:
        gc.enable()

litellm.suppress_debug_info = True
warnings.filterwarnings("ignore", ".* on TypedDict class '.*`ReadOnly`")  # from litellm's types
# litellm creates this coroutine in a thread, and drops it if the call is cancelled meanwhile.
warnings.filterwarnings("ignore", "coroutine '.*(acompletion|async_completion)' was never awaited")

__all__ = ["litellm"]
