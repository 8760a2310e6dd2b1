"""A routine inside the model's own compiled step. docs/how-it-works.md follows one through."""

import keras

# torch's trainer is a Python loop, so there the routine runs as an ordinary one does.
HAS_LOOP = keras.config.backend() != "torch"
