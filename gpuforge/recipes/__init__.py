"""Edits the text of recipes, and knows which package provides what. `init`, `--fix` and `split` share it."""
