"""Every patch and subclass of lmms-eval. pyproject.toml pins the versions that they support."""
