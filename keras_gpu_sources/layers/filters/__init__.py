"""Layers that blend each pixel with its neighbours."""
