"""Training data: loading, decontamination, batch sampling and collation."""
