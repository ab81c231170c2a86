"""Pure tensor functions. WORKSPACE.md has the legend of shape letters."""
