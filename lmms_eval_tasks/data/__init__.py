"""Rows, the readers that load them from files, and dataset splits."""
