"""Classify radiographs when only some have reports, with P-FIN or a default recipe."""
