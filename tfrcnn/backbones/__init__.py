"""Feature extractors. `registry` has them by name, and imports TensorFlow only to create one."""
