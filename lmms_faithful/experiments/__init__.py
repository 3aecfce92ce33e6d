"""Multi-step experiments, `align` and `study`, and the cached steps that they share."""
