"""A layer's config, which holds what its constructor takes, a subclass's own arguments too."""

import inspect
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np


@dataclass
class Construction:
    """How a layer's constructor was called. Keras would track a bare list or dict of that."""

    args: tuple
    kwargs: dict[str, Any]
    follows_layout_setting: bool = False


def is_ours(definition: Any) -> bool:
    """Whether a class or a method is one of this package's."""
    return str(getattr(definition, "__module__", "")).startswith("keras_gpu_sources.")


def attributes(layer: Any) -> dict[str, Any]:
    """The arguments of our own classes, which keep each in an attribute of its name."""
    cls: Any = type(layer)
    config: dict[str, Any] = {}
    for base in filter(is_ours, cls.__mro__):
        names = inspect.signature(base.__init__).parameters.keys() - {"self", "kwargs"}
        config |= {name: _plain(getattr(layer, name)) for name in names & vars(layer).keys()}
    return config


def unset(layer: Any) -> list[str]:
    """Those of a layer's `saved_defaults` that it was not given."""
    return [name for name in layer.saved_defaults if vars(layer).get(name, "") is None]


def of_subclass(cls: Any, config: dict[str, Any], construction: Construction) -> dict[str, Any]:
    """`config`, which suits our constructor, made to suit that of `cls`, as it was called."""
    # As in Keras, a class with a `get_config` of its own adds its arguments itself.
    if not is_ours(cls.__init__) and is_ours(cls.get_config):
        config = _for_own_constructor(cls, config, construction)
    return dict(sorted(config.items()))


def revived(config: dict[str, Any]) -> dict[str, Any]:
    """The config with the arrays, layers and functions that saving turned into dicts."""
    return {name: value if name == "dtype" else _revived(value) for name, value in config.items()}


def _revived(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_revived, value))
    return keras.saving.deserialize_keras_object(value) if isinstance(value, dict) else value


def _for_own_constructor(cls: Any, config: dict, construction: Construction) -> dict[str, Any]:
    call = inspect.signature(cls.__init__).bind(None, *construction.args, **construction.kwargs)
    call.apply_defaults()
    # What the constructor hands to ours by itself must stay out, or it would be given twice.
    own: dict[str, Any] = {}
    handed_on: set[str] = set()
    for name, value in list(call.arguments.items())[1:]:
        kind = call.signature.parameters[name].kind
        if kind == inspect.Parameter.VAR_KEYWORD:
            own |= {key: config.get(key, given) for key, given in value.items()}
            handed_on |= {"name", "dtype", "trainable"}
            handed_on |= {"data_format"} if construction.follows_layout_setting else set()
        elif kind == inspect.Parameter.VAR_POSITIONAL:
            handed_on |= set(config) if value else set()
        else:
            own[name] = value
    if not is_ours(cls.from_config):  # which picks from the whole config
        handed_on = set(config)
    return {name: config[name] for name in handed_on} | own


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return tuple(value) if isinstance(value, tuple) else value  # Keras may wrap it, to track it
