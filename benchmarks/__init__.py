"""Scripts that measure wardround. README.md says what is where."""
