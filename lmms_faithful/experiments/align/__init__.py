"""The staged alignment of the chart paper: SFT-1, SFT-2 and DPO. See docs/alignment.md."""
