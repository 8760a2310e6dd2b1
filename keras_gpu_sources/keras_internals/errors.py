"""The error for a private name of Keras that has moved."""

import keras


class KerasChangedError(RuntimeError):
    """Keras's internals are not what this package was written for."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"keras_gpu_sources cannot work with Keras {keras.__version__}: {what}. Upgrade "
            "keras_gpu_sources, or install a Keras release from 3.13 to 3.16."
        )
