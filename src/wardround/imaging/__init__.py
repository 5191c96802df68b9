"""Readers that all tasks share: images, tables, and which patient a file belongs to."""
