"""Read a site's table of labels, or that of a public data set."""
