"""The jobs, from inputs to results.

`plan` cuts a job into tasks, `cutting` and `work` are what one task does, and an `engine` (threads, or a
`cluster`) runs them. `collection` drives those passes over the images, into a `destination`, within
`limits`. The jobs themselves are `patches`, `matrices` and `whole_images`.
"""
