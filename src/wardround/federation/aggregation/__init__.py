"""How the sites' updates become one model: in the clear (`plain.py`) or masked (`masked.py`).

Each of the two files has a class for the coordinator's side and one for a site's side.
"""
