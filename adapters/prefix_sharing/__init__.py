"""Compute the image and prompt prefix that several sequences have in common only once."""
