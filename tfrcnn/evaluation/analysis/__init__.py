"""Error analysis: why a detector loses average precision."""
