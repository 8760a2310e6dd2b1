"""What `fit`, `evaluate` and `predict` ask of a source."""
