"""The HTTP API and the page of `mmsgg serve`. It needs the `server` extra, and no torch."""
