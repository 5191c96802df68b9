"""A run from its start to its saved model, and the folder that holds it."""
