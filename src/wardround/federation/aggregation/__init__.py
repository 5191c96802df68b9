"""How the sites' updates are weighted and added up, in plain or masked."""
