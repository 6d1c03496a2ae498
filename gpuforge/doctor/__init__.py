"""`gpuforge doctor`: explains why an installed environment does not load or run."""
