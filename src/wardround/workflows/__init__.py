"""The Python API: one module for each verb, and the folders that they share."""
