"""Keep one site's honest mistake out of the model. docs/faults.md describes the whole."""
