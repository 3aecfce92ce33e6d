"""The verifiers that `executor` dispatches to, and the table index that they read."""
