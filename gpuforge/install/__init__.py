"""The `install` verb: puts a GPU package that runs into an environment, prebuilt or built."""
