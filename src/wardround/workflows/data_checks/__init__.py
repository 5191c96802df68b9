"""Read the sites' data before it is used, and find what is wrong with it."""
