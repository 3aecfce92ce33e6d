"""Manual review of dataset items in a browser, and import of the decisions."""
