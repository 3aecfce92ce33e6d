"""The MMMC paper's comparison of prompting, SFT and RL. See docs/study.md."""
