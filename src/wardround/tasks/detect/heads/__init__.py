"""The heads, which turn pixels and the encoder's features into scores and boxes."""
