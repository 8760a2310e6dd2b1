"""A model inside another, whose own methods must see what the outer one was compiled with.

A model's `compute_loss` ends in `super().compute_loss`, which reads the compiled loss from `self`.
"""

import functools
import operator
from typing import Any

import keras

_COMPILED = ("_compile_loss", "_compile_metrics", "_loss_tracker", "compiled", "loss", "optimizer")


def as_compiled(model: keras.Model, outer: keras.Model) -> Any:
    """`model`, with the same attributes but for what `compile` sets. `model` is not changed."""
    cls: Any = type(model)
    view: Any = object.__new__(_view_class(cls))
    object.__setattr__(view, "__dict__", vars(model))
    object.__setattr__(view, "_outer_model", outer)
    return view


@functools.cache
def _view_class(cls: Any) -> type:
    # On JAX only the outer model has the `losses` of the forward pass.
    members: dict[str, Any] = {
        name: property(operator.attrgetter(f"_outer_model.{name}"))
        for name in (*_COMPILED, "losses")
    }
    return type(cls)(cls.__name__, (cls,), {**members, "__slots__": ("_outer_model",)})


def compute_loss(view: Any, x: Any, y: Any, y_pred: Any, weights: Any, training: bool) -> Any:
    """`compute_loss` as Keras calls it: with `training` only if it takes that."""
    return view._compute_loss(x, y, y_pred, weights, training)


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """What Keras's `compile` was given for `model`, or nothing."""
    return dict(model._compile_config.config) if model.compiled else {}
