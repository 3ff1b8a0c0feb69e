"""From results to files: `folder` keeps an output folder safe, and the others each write one kind of file."""
