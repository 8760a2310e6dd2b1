"""The values of a model's variables, which Keras's JAX trainer takes out of them for a step."""

import keras

from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import KerasCall, trainer_frames


def restore_variables(call: KerasCall, *, for_good: bool = False) -> None:
    """Puts the values back, so that a routine can read the model.

    With `for_good` it saves the weights from an exception that is about to unwind the step, after
    which Keras would leave them empty or stale.
    """
    if keras.backend.backend() != "jax" or call.is_building:
        return
    model = call.model
    state = next((s for f in trainer_frames() if (s := f.f_locals.get("state"))), ())
    groups = [model.trainable_variables, model.non_trainable_variables]
    if call.method == "fit":
        groups.append(model.optimizer.variables)
    if call.method != "predict":
        groups.append(model.metrics_variables)
    if list(map(len, state)) != list(map(len, groups)):
        raise KerasChangedError(f"`{call.method}` no longer keeps the variables' values in `state`")
    for variables, values in zip(groups, state, strict=True):
        # Setting a name that Keras has dropped would do nothing.
        if variables and not hasattr(variables[0], "_value"):
            raise KerasChangedError("a variable no longer has `_value`")
        for variable, value in zip(variables, values, strict=True):
            variable._value = value
    if for_good:
        names = {name for frame in trainer_frames() for name in frame.f_code.co_names}
        if not {"_jax_state", "_jax_state_synced"} <= names:
            raise KerasChangedError(f"`{call.method}` no longer uses `_jax_state`")
        model._jax_state, model._jax_state_synced = None, True
