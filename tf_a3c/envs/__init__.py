"""Making, checking and stepping environments. Nothing here imports TensorFlow."""
