"""How far a run is. Only `page` imports PyTorch, so that `wardround status` answers at once."""
