"""Resolve what terms refer to, given the question and the preceding text. Runs no check."""
