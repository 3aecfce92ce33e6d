"""Handling of tests whose data, model or browser is not available."""

import os

import pytest


def skip_or_fail_in_ci(reason):
    """Skip the current test, or fail it if `CI` is set, so that CI never skips silently."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
