"""`pytest -p tests.stand_in.plugin` puts the stand-in under each of pytest-xdist's workers."""

import os

from tests.stand_in.install import install

install(os.environ.setdefault("KERAS_BACKEND", "tensorflow"))
