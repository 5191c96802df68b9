"""Findings in radiographs, when only some have reports: P-FIN, and a default recipe."""
