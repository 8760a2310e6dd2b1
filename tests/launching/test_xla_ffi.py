"""XLA's structs, as the package declares them, match the header that the backend ships."""

import importlib.util
import pathlib
import re
import shutil
import subprocess

import keras
import numpy as np
import pytest

from keras_gpu_sources.compiled.call import xla_ffi

PACKAGE = {"jax": "jaxlib", "tensorflow": "tensorflow"}.get(keras.config.backend())


@pytest.mark.skipif(not (PACKAGE and shutil.which("c++")), reason="needs XLA and a C++ compiler")
def test_each_field_lies_where_the_header_has_it():
    home = pathlib.Path(importlib.util.find_spec(PACKAGE).origin).parent
    header = (home / "include/xla/ffi/api/c_api.h").read_text()
    words = set(re.findall(r"\w+", header))
    has_record = "XLA_FFI_Handler* record" in header
    claims = []
    for name, dtype in vars(xla_ffi).items():
        if not isinstance(dtype, np.dtype) or f"XLA_FFI_{name}" not in words:
            continue  # renamed since, and still checked as a field of another
        for field, (kind, offset) in dtype.fields.items():
            if name == "Api" and field[0].isupper():
                field = f"XLA_FFI_{field}"
                if field not in words:
                    continue
            if has_record or not (name.startswith("Handler") and offset + kind.itemsize > 32):
                claims += [f"offsetof(XLA_FFI_{name}, {field}) == {offset}"]
                claims += [f"sizeof(XLA_FFI_{name}::{field}) == {kind.itemsize}"]
    assert len(claims) > 150
    code = header + "".join(f"static_assert({claim});\n" for claim in claims)
    subprocess.run(
        ["c++", "-std=c++17", "-fsyntax-only", "-xc++", "-"], input=code.encode(), check=True
    )
