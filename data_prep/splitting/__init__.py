"""The splits of a source: from directory names, from lists, or drawn at random."""
