"""mmsgg."""
