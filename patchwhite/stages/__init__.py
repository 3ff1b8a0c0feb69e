"""The mathematics: arrays in, arrays out, no files.

In the order data meets them: `tones`, `sites`, `sampling`, `gather`, `normalize`, `moments` (or
`autocorrelation`), `spectrum`, `whitening`. Then what is done with a whitening: `filtering`,
`reassemble`, `diagnostics`, `grid`.
"""
