"""The two networks that turn features into probabilities."""
