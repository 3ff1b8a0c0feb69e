"""Running a job on patches.

| module                        | has                                                                        |
| ----------------------------- | -------------------------------------------------------------------------- |
| `passes`                      | what `run` calls: measure the patches, and then whiten them                |
| `job`, `plan`                 | the images and what each can give; cutting a pass into tasks               |
| `loop`                        | what one task does: cut each batch into blocks, for the sinks              |
| `picking`, `sampler`, `slabs` | which patches of a batch are cut                                           |
| `targets`                     | the second source, which is cut at the same places                         |
| `sinks`, `output`             | where the blocks go                                                        |
| `threads`, `dask`             | where the tasks run                                                        |
| `folding`                     | which fold each patch of a fit is in                                       |
| `image_findings`              | the checks on a fit                                                        |
| `rereading`                   | how those checks read images again                                         |
| `epochs`                      | the endless supply behind `PatchDataset`                                   |
"""
