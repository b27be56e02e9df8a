"""Each backend runs a network on prepared pixels, and returns plain arrays."""
