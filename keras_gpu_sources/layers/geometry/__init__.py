"""Layers that move pixels, and the targets with them."""
