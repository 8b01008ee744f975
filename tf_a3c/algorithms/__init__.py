"""The algorithms: each is one file with its own loop and loss."""
