"""`gpuforge build`: runs the builds, and lets the packages that pass into the channel."""
