"""The tasks that ship with wardround. They know neither the federation nor each other."""
