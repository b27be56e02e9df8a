"""The built-in scenes of shapes."""
