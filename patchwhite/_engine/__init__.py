"""Planning a job as tasks, and running them on threads or Dask."""
