"""The public sources. Each says how to make a step, and how many rows it has."""

WORKER_FLAG = "KERAS_GPU_SOURCES_WORKER"  # set in the processes of a SampleSource
