"""`gpuforge init`: from a project's build files to a first draft of its recipe."""
