"""Secure aggregation, after Bonawitz and others (CCS 2017): the coordinator learns only a sum.

Each site adds a mask of its own to its numbers, and a pairwise mask for each other site, which that
site subtracts. The secrets of both kinds are secret-shared among the sites. To unmask the sum, they
reveal a site's own secret if its upload arrived, and else its pairwise secret, but never both.
"""
