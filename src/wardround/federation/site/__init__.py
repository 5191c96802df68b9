"""A hospital's side of a study. Start with handler.py."""
