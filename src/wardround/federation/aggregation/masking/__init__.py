"""Secure aggregation, after Bonawitz and others (CCS 2017): the coordinator learns only a sum.

Each site adds to its numbers a mask of its own, and one for each other site, which that site
subtracts. The secrets behind both are shared out among the sites. They then give the coordinator
the first secret of each site whose upload came and the second of each other site, never both.
"""
