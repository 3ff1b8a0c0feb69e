"""From what users have to arrays.

Images: `paths` finds the files, `catalog` lists them as `source`s without decoding, `formats/` decodes
each kind, `masks` pairs them with masks and `prepare` applies the reading settings.
Other inputs: `config`, `table` with `text_table`, and `model_file`.
"""
