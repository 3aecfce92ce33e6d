"""Extract the final answer from a response and grade it against a reference."""
