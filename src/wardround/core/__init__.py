"""What every layer shares: the task protocol, the study file, errors, device and precision."""
