"""Find structures in 2D scans: FedCC, and a default recipe that improves on it."""
