"""LLM components: claim extraction, claim verification and evidence extraction."""
