"""The Keras networks, and acting with a flat copy of their weights."""
