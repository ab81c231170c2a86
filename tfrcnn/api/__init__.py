"""One module per command, with all of its logic. Only this package joins the others."""
