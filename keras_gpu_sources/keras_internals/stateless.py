"""Whether Keras has handed a layer its variables' values, in place of those that it holds."""

from keras.src.backend.common import stateless_scope


def is_active() -> bool:
    """True in `stateless_call`, and while Keras runs a layer only to learn its output's shape."""
    return stateless_scope.in_stateless_scope()
