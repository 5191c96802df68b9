"""What `compare` trains, scores and sets side by side."""
