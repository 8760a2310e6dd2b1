"""Gives a finished buffer to TensorFlow, JAX or torch, with no copy."""
