"""Submissions: writing, verifying and ranking them, and building the leaderboard site."""
