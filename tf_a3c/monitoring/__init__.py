"""Watching a run: evaluation, the terminal, logs, plots and warnings."""
