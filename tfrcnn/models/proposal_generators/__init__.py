"""The first stage: where the RoIs come from."""
