# No toolkit.
