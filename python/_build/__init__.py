"""The source build: scikit-build-core, with its options worked out first. Not installed."""
