"""Text primitives: tokens, numbers, dates and label matching."""
