"""Confidence intervals, and means over sites."""
