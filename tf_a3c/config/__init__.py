"""Settings: what they are, how they are read, and their defaults."""
