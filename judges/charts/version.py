"""The version of the parser and the executor, which is part of each chart judge's identity."""

# Change it with any change that can alter a verdict, then run
# `python -m tests.judges.charts.verdict_snapshot`.
JUDGE_VERSION = "0.3.0"
