"""Data matrices: reading them as people save them, and the table job."""
