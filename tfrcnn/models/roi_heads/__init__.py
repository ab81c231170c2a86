"""The second stage: a class, a box and perhaps a mask for each RoI."""
