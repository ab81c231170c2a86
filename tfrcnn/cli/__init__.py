"""One absl-flag binary per file: flags in, one library call, results out."""
