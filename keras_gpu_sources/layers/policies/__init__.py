"""Layers that pick operations for each sample from a fixed set."""
