"""Image decoding, with Pillow and inside a TensorFlow graph."""
