"""`gpuforge ci`: writes the GitHub Actions workflow, and lists its jobs."""
