"""Read radiology reports: whether a text is one, what it states, and its vector."""
