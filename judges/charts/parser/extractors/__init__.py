"""Extractors: pure functions from a clause and the discourse state to candidate checks.

An extractor returns one `Candidate` per assertion. Those for numbers return an `Extraction`, which
also has the mentions that the pipeline adds to the state. An extractor whose next step depends on
the table's values asks `disambiguation`.
"""
