"""NumPy containers for annotations and results. They need no TensorFlow."""
