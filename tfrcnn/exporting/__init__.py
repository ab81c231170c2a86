"""Writes a trained model in the formats that are deployed."""
