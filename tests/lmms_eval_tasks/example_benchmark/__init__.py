"""A minimal benchmark. Copied to lmms_eval_tasks/counting, it works with no other change."""
