"""The five stages, in the order that data meets them: `sample`, `normalize`, `pca`, `whiten` and `draw`.

Arrays and plain arguments go in, and arrays come out. Nothing here reads a file or a job's settings.
"""
