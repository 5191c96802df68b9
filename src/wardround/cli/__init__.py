"""Arguments, progress and messages. The work is in `workflows`."""
