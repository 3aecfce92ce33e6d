"""MMMC: questions that presume something that is not in the image (Zhang et al., 2025)."""
