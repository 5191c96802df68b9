"""A site's privacy budget: what noise costs, and what has been spent."""
