"""Makes wheels from a variant's conda packages. docs/gpuforge/wheels.md says how."""
