"""How a layer runs in the `map` of `tf.data` and of Grain."""
