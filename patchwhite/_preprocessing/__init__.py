"""From stored pixels to the rows that PCA sees. Nothing here opens a file."""
