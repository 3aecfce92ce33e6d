"""Judges that map responses to verdicts. They do not depend on tasks, datasets or trainers."""
