"""Load vision-language models, encode prompts, generate, and compute log-probabilities."""
