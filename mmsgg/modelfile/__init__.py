"""Model files: their header and limits, loading, and starting from one."""
