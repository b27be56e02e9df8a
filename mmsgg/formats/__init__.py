"""One reader per native format, each giving the same records."""
