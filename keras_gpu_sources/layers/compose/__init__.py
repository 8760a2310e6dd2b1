"""Layers that hold other layers, ours or not."""
