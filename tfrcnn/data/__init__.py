"""Records, images and the input pipeline."""
