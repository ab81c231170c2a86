"""An evaluation as a table in the terminal and as an HTML page."""
