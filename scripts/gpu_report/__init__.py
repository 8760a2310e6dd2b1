"""`scripts/test gpu`."""
