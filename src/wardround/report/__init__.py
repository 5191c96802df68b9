"""Reads a run's or a comparison's folder, and writes HTML."""
