"""The Python names that the manual shows. Each module imports only what it needs."""
