"""The numbers that a routine and its caller have to agree on. This module needs no Numba."""

ARGUMENT_WORDS = 6

MODES = ("reflect", "mirror", "nearest", "wrap", "constant")
REFLECT, MIRROR, NEAREST, WRAP, CONSTANT = range(len(MODES))

BRIGHTNESS, CONTRAST, AUTO_CONTRAST, INVERT, POSTERIZE, SOLARIZE = range(6)
SATURATION, HUE, GRAYSCALE, DESATURATE = range(6, 10)  # from `SATURATION` on, they need RGB

LUMA = (0.2989, 0.5870, 0.1140)  # ITU-R BT.601, to the digits that Keras uses
# As a share of a value range. A blur or a warp may round white to a little more than white.
ROUNDING = 1e-5
