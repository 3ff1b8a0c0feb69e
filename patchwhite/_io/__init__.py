"""Files and other inputs to arrays, and results back to files."""
