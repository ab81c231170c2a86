"""Stored weights: our archives and their migrations, and weights from other libraries."""
