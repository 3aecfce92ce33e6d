"""The error that this package raises for a problem that the user can fix."""

from faithful_core.errors import UserError


class ModelError(UserError):
    """A model, an adapter or a model input is invalid. The message names it and the fix."""
