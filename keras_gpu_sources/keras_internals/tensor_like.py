"""A base for objects that `keras.ops` takes as tensors. Each backend has its own way to ask."""

from typing import TYPE_CHECKING, Any

import keras

if TYPE_CHECKING or keras.config.backend() != "torch":  # noqa: SIM108 (for mypy)
    _Base = object
else:
    _Base = keras.Variable  # on torch Keras reads anything else through NumPy


class TensorLike(_Base):
    def __init__(self) -> None:
        """Not a variable's, which would allocate one."""

    def __init_subclass__(cls) -> None:
        if keras.config.backend() == "jax":
            import jax

            # A jitted function does not ask for `__jax_array__`. It rebuilds its arguments from
            # their leaves, and so gets the tensor.
            jax.tree_util.register_pytree_node(cls, lambda x: ((x.value,), None), lambda _, x: x[0])

    @property
    def value(self) -> Any:
        """The tensor that this stands for, as it is now."""
        raise NotImplementedError

    def __jax_array__(self) -> Any:
        return self.value

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        value = self.value
        return value if dtype in (None, value.dtype) else keras.ops.cast(value, dtype)
