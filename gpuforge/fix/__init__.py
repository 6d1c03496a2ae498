"""`gpuforge build --fix`: from a failed build, to its cause, to an edit of the recipe that fixes it."""
