"""Whether Keras has handed a layer its variables' values, in place of those that it holds."""

from typing import Any

from keras.src.backend.common import stateless_scope


def is_active() -> bool:
    """True in `stateless_call`, and while Keras runs a layer only to learn its output's shape."""
    return stateless_scope.in_stateless_scope()


class NotingScope(stateless_scope.StatelessScope):
    """A stateless scope that notes the id of each variable which is read within it."""

    def __init__(self, read: set[int]) -> None:
        super().__init__()
        self._read = read

    def get_current_value(self, variable: Any) -> Any:
        self._read.add(id(variable))
        return super().get_current_value(variable)
