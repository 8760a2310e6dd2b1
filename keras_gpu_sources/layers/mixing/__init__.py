"""Layers that mix samples of a batch, and their labels."""
