"""Measure an outline. Exports carry copies of these files, so they import nothing else of ours."""
