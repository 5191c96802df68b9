"""Outline structures in images and clips, and measure them."""
