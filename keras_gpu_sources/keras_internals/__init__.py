"""Every private name of Keras that the package uses, and every look at a calling frame."""
