"""Builders of conflict and chart datasets, and the review of what they build."""
