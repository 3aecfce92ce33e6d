"""Turn tokens into terms. `tagger.tag_tokens` assigns roles; `calculations` folds arithmetic."""
