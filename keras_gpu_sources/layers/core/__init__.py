"""The bases of all layers, with their seeds and configs."""
