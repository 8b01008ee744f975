"""Collecting rollouts, and the records that carry them. Nothing here imports TensorFlow."""
