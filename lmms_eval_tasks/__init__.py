"""The benchmarks, their registration with lmms-eval, and the run directory."""
