"""What users look at.

`summary` and `findings` put a model into words. `pictures` (grids) and `charts` (matplotlib) draw it.
`patch_report` and `table_report` write those to files, and `page` renders them as HTML.
Only `contents`, `summary` and `findings` are light enough to import at start-up.
"""
