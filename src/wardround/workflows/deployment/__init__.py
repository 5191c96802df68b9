"""What `serve` and `join` add to a study that runs across hospitals."""
