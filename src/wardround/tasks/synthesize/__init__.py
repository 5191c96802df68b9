"""Turn a cone-beam CT into a synthetic CT (FedSynthCT)."""
