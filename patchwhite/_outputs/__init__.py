"""What is written: the output folder, its rows and records, and the model file."""
