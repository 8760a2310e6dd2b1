"""A model that augments its inputs and its targets together, inside the training step."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_gpu_sources import losses
from keras_gpu_sources.augmented import wrapped_model
from keras_gpu_sources.augmented.targets import Targets, as_pipeline, refuse_unnamed_pictures
from keras_gpu_sources.keras_internals import eager_build, inner_model, layer_kinds
from keras_gpu_sources.layers.compose import traits
from keras_gpu_sources.layers.compose.pipeline import Pipeline
from keras_gpu_sources.layers.core import configs
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.targets import data_dict


class _Step(threading.local):
    """The model whose step is running on this thread, with its data already augmented."""

    model: Any = None


_step = _Step()


@dataclasses.dataclass
class _SeenInput:
    """The form of the first `x`, before any crop. Keras would track a bare dict of that."""

    specs: Any = None


class _Model(keras.Model):
    """Notes its arguments. In `Augmented` itself, `__new__` would hide their signature."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        model = super().__new__(cls, *args, **kwargs)
        model._construction = configs.Construction(args, kwargs)
        return model


@register
class Augmented(_Model):
    """Trains `model` on augmented `x` and `y`. A layer inside a model never sees `y`.

    Compile and fit this in place of `model`. The loss and the metrics see the augmented targets.
    Validation, `evaluate` and `predict` run `augment` as at inference: nothing is random, and crops
    take the centre.

    Args:
        model: Any Keras model with the stock `train_step` and `test_step`. It takes images, clips
            or volumes, or a dict with the key "images". Its own `compute_loss`, `compute_metrics`
            and `predict_step` are used, and a KerasHub task's preprocessor runs after `augment`.
        augment: A layer, or a list of layers for a `Pipeline`.
        targets: What `y` is: "labels", "segmentation_masks", "bounding_boxes", "keypoints" or
            "pixel_targets". If `y` is a dict, list or tuple of several kinds, give the same
            structure of those names. By default it is labels, unless it looks like pictures.
        bounding_box_format: The format for every layer of `augment`.
        mask_fill_value: What a constant fill gives masks, in every layer of ours that has none.

    Attributes:
        model: The plain model, to save and serve.

    Examples:
        >>> model = keras.Sequential([keras.layers.Conv2D(1, 1, kernel_initializer="ones")])
        >>> trainer = kgs.Augmented(model, kgs.layers.RandomCrop(2, 2), targets="pixel_targets")
        >>> trainer.compile("adam", "mae")
        >>> x = np.arange(64.0).reshape(4, 4, 4, 1)  # which the model copies, at first
        >>> trainer.fit(x, x + 5, verbose=0).history["loss"]  # y is cut at the same place as x
        [5.0]
    """

    def __init__(
        self,
        model: keras.Model,
        augment: Any,
        targets: Any = None,
        *,
        bounding_box_format: str | None = None,
        mask_fill_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        wrapped_model.check(model)
        # The model's policy decides whether `compile` scales the loss.
        kwargs.setdefault("dtype", model.dtype_policy)
        super().__init__(**{**kwargs, "autocast": False})
        self.model = model
        self.augment = as_pipeline(
            augment, bounding_box_format=bounding_box_format, mask_fill_value=mask_fill_value
        )
        wrapped_model.check_box_format(model, self.augment)
        self._targets_unsaid = targets is None
        self._seen = _SeenInput()
        self._targets = Targets(data_dict.LABELS if self._targets_unsaid else targets)
        self.built = model.built and self.augment.built

    @property
    def targets(self) -> Any:
        return self._targets.spec

    @property
    def output_names(self) -> Any:
        """Lets `compile` take losses and metrics by the names of the model's outputs."""
        return getattr(self.model, "output_names", None)

    @property
    def metrics(self) -> list[keras.Metric]:
        """With those that `model` updates in its own methods, which Keras would leave out."""
        found = super().metrics
        if wrapped_model.computes_for_itself(self.model):
            found = [*found, *inner_model.as_compiled(self.model, self).metrics]
        return list({id(metric): metric for metric in found}.values())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As Keras's. With no `loss`, a KerasHub task's own loss and metrics are taken."""
        super().compile(**wrapped_model.compile_arguments(self.model, args, kwargs))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if _step.model is not self:
            if training:
                self._refuse_training_without_y()
            inputs, _, _ = self._prepared(inputs, None, None, training=bool(training))
        if not self.model.built:
            eager_build.build(self.model, inputs)
        return self.model(inputs, **({} if training is None else {"training": training}))

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> Any:
        """As Keras's, with `augment` as at inference. By default it takes `x` as `fit` got it."""
        if input_signature is None and self._seen.specs is not None:
            input_signature = [self._seen.specs]
        return super().export(filepath, format, verbose, input_signature, **kwargs)

    def train_step(self, *args: Any) -> Any:
        self._refuse_sparse_loss()
        return self._run_step(super().train_step, args, training=True)

    def test_step(self, *args: Any) -> Any:
        return self._run_step(super().test_step, args, training=False)

    def predict_step(self, *args: Any) -> Any:
        wrapped_model.check_preprocessor(self.model, self.augment)
        if not wrapped_model.has_own(self.model, "predict_step"):
            return super().predict_step(*args)
        *state, data = args
        values = self._values(*state[0]) if state else []
        with keras.StatelessScope(values) if state else contextlib.nullcontext():
            x = self._prepared(keras.utils.unpack_x_y_sample_weight(data)[0], None, None, False)[0]
        data = (x, *data[1:]) if isinstance(data, tuple | list) else x
        if not state:
            return self.model.predict_step(data)
        # On JAX the model's step takes and returns the values of its own variables only.
        by_id = {id(variable): value for variable, value in values}
        own = (self.model.trainable_variables, self.model.non_trainable_variables)
        outputs, changed = self.model.predict_step(
            tuple([by_id[id(variable)] for variable in part] for part in own), data
        )
        by_id |= zip(map(id, own[1]), changed, strict=True)
        return outputs, [by_id[id(variable)] for variable in self.non_trainable_variables]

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
        if wrapped_model.has_own(self.model, "compute_loss"):
            model = inner_model.as_compiled(self.model, self)
            return inner_model.compute_loss(model, x, y, y_pred, sample_weight, training)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        x, y, sample_weight = self._as_in_a_step(x, y, sample_weight)
        if wrapped_model.has_own(self.model, "compute_metrics"):
            model = inner_model.as_compiled(self.model, self)
            return model.compute_metrics(x, y, y_pred, sample_weight=sample_weight)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def _refuse_sparse_loss(self) -> None:
        """Class numbers that came as floats look like regression targets to MixUp."""
        given = keras.tree.flatten(getattr(self, "loss", None))
        loss = next(filter(losses.is_sparse_crossentropy, given), None)
        if loss is None:
            return
        if self._mixes() and self.targets == data_dict.LABELS:
            raise ValueError(
                "Mixed labels are not class numbers. Use one-hot labels with "
                f'"categorical_crossentropy". Received: loss={losses.name_of(loss)}'
            )

    def _refuse_training_without_y(self) -> None:
        if self._mixes() or set(keras.tree.flatten(self.targets)) != {data_dict.LABELS}:
            raise ValueError(
                "This call has no `y`, which would have to be moved or mixed with `x`. Use `fit`. "
                "In a loop of your own, call `augment` on a dict of both, and then `model`. "
                f"Received: training=True, targets={self.targets!r}"
            )

    def _mixes(self) -> bool:
        return any(map(traits.mixes, layer_kinds.sublayers(self.augment)))

    def _as_in_a_step(self, x: Any, y: Any, weights: Any) -> tuple:
        if _step.model is self or x is None:
            return x, y, weights
        return self._prepared(x, y, weights, training=False)

    def _prepared(self, x: Any, y: Any, weights: Any, training: bool) -> tuple:
        if self._seen.specs is None:
            self._seen.specs = _input_specs(x, self.input_dtype)
        if training:
            refuse_unnamed_pictures(self.augment, x, y if self._targets_unsaid else None)
        data = self._targets.augment(self.augment, x, y, weights, training=training)
        return wrapped_model.preprocessed(self.model, self.augment, *data)

    def _values(self, trainable: Any, other: Any) -> list[tuple]:
        variables = self.trainable_variables + self.non_trainable_variables
        return list(zip(variables, [*trainable, *other], strict=True))

    def _run_step(self, step: Callable, args: tuple, training: bool) -> Any:
        """Keras's steps take `(data)`, or on JAX `(state, data)`."""
        wrapped_model.check_preprocessor(self.model, self.augment)

        def augmented(data: Any) -> tuple:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
            return self._prepared(x, y, weights, training)

        if keras.config.backend() != "jax":
            with self._in_step():
                return step(augmented(*args))
        (trainable, other, *rest), data = args
        with keras.StatelessScope(self._values(trainable, other)) as scope:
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
        targets = None if self._targets_unsaid else self.targets
        parts = {"model": self.model, "augment": self.augment, "targets": targets}
        config = {**super().get_config(), **parts}
        config = configs.of_subclass(type(self), config, self._construction)
        return keras.saving.serialize_keras_object(config)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Augmented":
        return cls(**keras.saving.deserialize_keras_object(dict(config), custom_objects))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras makes room for the optimizer's state only in a built model. One made of built parts
        # is saved with no shape to build from, and Keras may build its parts after `__init__`.
        self.built = self.built or (self.model.built and _is_built(self.augment))
        if type(self).compile is not Augmented.compile:
            super().compile_from_config(config)  # which warns, and would do so of ours too
            return
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)


def _input_specs(x: Any, images_dtype: str) -> Any:
    """For any batch size. The images get the model's own input dtype, as in Keras."""
    images = data_dict.images_of(x)

    def spec(leaf: Any) -> keras.InputSpec:
        sizes = [size if isinstance(size, int) else None for size in leaf.shape[1:]]
        dtype = images_dtype if leaf is images else keras.backend.standardize_dtype(leaf.dtype)
        return keras.InputSpec(dtype, (None, *sizes))

    return keras.tree.map_structure(lambda leaf: None if leaf is None else spec(leaf), x)


def _is_built(layer: keras.Layer) -> bool:
    return layer.built or (isinstance(layer, Pipeline) and all(map(_is_built, layer.layers)))
