"""A concurrent, cached LLM client that returns typed replies."""
