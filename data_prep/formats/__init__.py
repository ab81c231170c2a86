"""The readers and writers of annotation formats."""
