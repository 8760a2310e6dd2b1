"""Layers for volumes, `(batch, depth, height, width, channels)`."""
