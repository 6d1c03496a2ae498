"""Makes wheels from a variant's conda packages. docs/reference/wheels.md says how."""
