"""Read the boxes and outlines that are drawn on a site's scans, in any format."""
