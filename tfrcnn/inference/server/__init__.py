"""An embedded model server that implements TF Serving's REST API."""
