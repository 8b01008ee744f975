"""Where workers and their environments run. Nothing here knows any RL."""
