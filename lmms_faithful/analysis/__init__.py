"""Analyses of finished runs: model comparison, judge audits and the alignment tax."""
