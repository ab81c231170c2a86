"""TFRecords, label maps and the manifest. Reading them needs no TensorFlow."""
