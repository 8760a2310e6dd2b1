"""A model that augments its inputs and its targets together, inside the training step."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers import data_dict
from keras_gpu_sources.layers.base import register
from keras_gpu_sources.layers.mixing.base import MixingLayer
from keras_gpu_sources.layers.targets import Targets, as_pipeline

# Keras calls these on the outer model only, so an inner model's versions would be ignored.
_STEP_METHODS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


class _Step(threading.local):
    """The model whose step is running on this thread, with its data already augmented."""

    model: Any = None


_step = _Step()


@register
class Augmented(keras.Model):
    """Trains `model` on augmented `x` and `y`. A layer inside a model never sees `y`.

    Compile and fit this in place of `model`. The loss and the metrics see the augmented targets.
    Validation, `evaluate` and `predict` run `augment` as at inference: nothing is random, and crops
    take the centre.

    Args:
        model: Any Keras model that trains with the stock steps. It takes images, or a dict with
            the key "images".
        augment: A layer, or a list of layers for a `Pipeline`.
        targets: What `y` is: "labels", "segmentation_masks", "bounding_boxes" or "keypoints". If
            `y` is a dict, list or tuple of several kinds, give the same structure of those names.

    Attributes:
        model: The plain model, to save and serve.

    Example:
        >>> model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(1, 1)])
        >>> trainer = kgs.Augmented(model, kgs.layers.RandomFlip(), targets="segmentation_masks")
        >>> trainer.compile("adam", "mse")
        >>> _ = trainer.fit(np.ones((4, 8, 8, 3)), np.ones((4, 8, 8, 1)), verbose=0)
    """

    def __init__(
        self, model: keras.Model, augment: Any, targets: Any = "labels", **kwargs: Any
    ) -> None:
        _check_model(model)
        # The model's policy decides whether `compile` scales the loss.
        kwargs.setdefault("dtype", model.dtype_policy)
        super().__init__(**{**kwargs, "autocast": False})
        self.model = model
        self.augment = as_pipeline(augment)
        self._targets = Targets(targets)
        self.built = model.built and self.augment.built

    @property
    def targets(self) -> Any:
        return self._targets.spec

    @property
    def output_names(self) -> Any:
        """Lets `compile` take losses and metrics by the names of the model's outputs."""
        return getattr(self.model, "output_names", None)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if _step.model is not self:
            if training:
                warnings.warn(
                    "`Augmented` augments in `fit`, where it has the targets too. In a loop of "
                    "your own, call its `augment` on a dict, and then its `model`.",
                    stacklevel=2,
                )
            inputs, _, _ = self._targets.augment(self.augment, inputs, None, None, training=False)
        return self.model(inputs, **({} if training is None else {"training": training}))

    def train_step(self, *args: Any) -> Any:
        self._refuse_sparse_loss()
        return self._run_step(super().train_step, args, training=True)

    def test_step(self, *args: Any) -> Any:
        return self._run_step(super().test_step, args, training=False)

    # Keras builds the loss and the metrics outside any step, on targets that no crop has touched.

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        x, y, sample_weight = self._as_in_a_step(x, y, sample_weight)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        x, y, sample_weight = self._as_in_a_step(x, y, sample_weight)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def _refuse_sparse_loss(self) -> None:
        """Class numbers that came as floats look like regression targets to MixUp."""
        loss = getattr(self, "loss", None)
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        if name.lower().replace("_", "") != "sparsecategoricalcrossentropy":
            return
        mixes = any(isinstance(x, MixingLayer) for x in layer_kinds.sublayers(self.augment))
        if mixes and self.targets == data_dict.LABELS:
            raise ValueError(
                "Mixed labels are not class numbers. Use one-hot labels with "
                f'"categorical_crossentropy". Received: loss={name}'
            )

    def _as_in_a_step(self, x: Any, y: Any, weights: Any) -> tuple:
        if _step.model is self or x is None:
            return x, y, weights
        return self._targets.augment(self.augment, x, y, weights, training=False)

    def _run_step(self, step: Callable, args: tuple, training: bool) -> Any:
        """Keras's steps take `(data)`, or on JAX `(state, data)`."""

        def augmented(data: Any) -> tuple:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
            return self._targets.augment(self.augment, x, y, weights, training=training)

        if keras.config.backend() != "jax":
            with self._in_step():
                return step(augmented(*args))
        (trainable, other, *rest), data = args
        variables = self.trainable_variables + self.non_trainable_variables
        with keras.StatelessScope(zip(variables, [*trainable, *other], strict=True)) as scope:
            data = augmented(data)
        other = [scope.get_current_value(variable) for variable in self.non_trainable_variables]
        with self._in_step():
            return step((trainable, other, *rest), data)

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        previous, _step.model = _step.model, self
        try:
            yield
        finally:
            _step.model = previous

    def get_config(self) -> dict[str, Any]:
        parts = {"model": self.model, "augment": self.augment, "targets": self.targets}
        return {**super().get_config(), **keras.saving.serialize_keras_object(parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Augmented":
        return cls(**keras.saving.deserialize_keras_object(dict(config), custom_objects))


def _check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        arguments.refuse("model", "a `keras.Model`", model)
    for name in _STEP_METHODS:
        if name in vars(model) or getattr(type(model), name) is not getattr(keras.Model, name):
            raise ValueError(
                f"`Augmented` would not use the `{name}` of `{type(model).__name__}`. Move it to a "
                "subclass of `Augmented`, or call the augmentation on a dict in the model's own "
                f"`train_step`. Received: model={model.name}"
            )
