"""`gpuforge diff`: says what a release gains and loses."""
