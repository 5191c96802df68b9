"""What protects patients: `min_patients`, differential privacy, and the rules for both."""
