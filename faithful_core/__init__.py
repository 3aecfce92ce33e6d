"""Code that every package may import. No module here imports an ML library at load time."""
