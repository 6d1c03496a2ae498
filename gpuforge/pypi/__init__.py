"""Python's own packaging: uv, and indexes of wheels."""
