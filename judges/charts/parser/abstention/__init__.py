"""Withdraw a failing check that may be a misparse: uncertain is better than a false positive."""
