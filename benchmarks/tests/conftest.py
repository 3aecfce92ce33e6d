"""Fixtures of the main test suite, whose conftest.py does not cover this directory."""

from tests.conftest import test_data

__all__ = ["test_data"]
