"""Builder of SFT-1 data: verified chart explanations. See docs/chart-data.md."""
