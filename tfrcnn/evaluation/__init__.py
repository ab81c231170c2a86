"""Detection metrics, error analysis, reports, and the result files of other programs."""
