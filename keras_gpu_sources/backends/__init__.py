"""What differs between TensorFlow, JAX and torch, and every use of Keras's private API."""
