"""The three sources, the `Batch` that a routine fills, and the path from there to Keras."""
