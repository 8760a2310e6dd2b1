"""The structs of XLA's `ffi/api/c_api.h` that a custom call needs, as NumPy record dtypes.

They have C's names, less `XLA_FFI_`. Their layouts are the same in versions 0.1 to 0.4 of the API,
but for `Handler_Bundle`. Trailing fields that nothing here uses are left out.
"""

from typing import Any

import numpy as np

METADATA_EXTENSION = 1  # XLA_FFI_Extension_Type
COMMAND_BUFFER_COMPATIBLE = 1  # XLA_FFI_Handler_Traits: a CUDA graph may capture the handler
INTERNAL_ERROR = 13  # XLA_FFI_Error_Code


def _struct(*fields: str | tuple[str, Any]) -> np.dtype:
    """A field that is only a name has 64 bits: a pointer, a `size_t` or an `int64_t`."""
    return np.dtype([(f, np.int64) if isinstance(f, str) else f for f in fields], align=True)


_HEADER = "struct_size", "extension_start"

Api_Version = _struct(*_HEADER, ("major_version", np.int32), ("minor_version", np.int32))
Api = _struct(
    *_HEADER,
    ("api_version", Api_Version),
    "internal_api",
    # Functions. Each takes the address of its `_Args` struct.
    "Error_Create",
    "Error_GetMessage",
    "Error_Destroy",
    "Handler_Register",
    "Stream_Get",
    "Type_Register",
    "ExecutionContext_Get",
    "State_Set",
    "State_Get",
    "DeviceMemory_Allocate",
    "DeviceMemory_Free",
    "ThreadPool_Schedule",
    "ThreadPool_NumThreads",
    "Future_Create",
    "Future_SetAvailable",
    "Future_SetError",
)

Buffer = _struct(*_HEADER, ("dtype", np.int32), "data", "rank", "dims")
Scalar = _struct(("dtype", np.int32), "value")
Args = _struct(*_HEADER, "size", "types", "args")
Rets = _struct(*_HEADER, "size", "types", "rets")
Attrs = _struct(*_HEADER, "size", "types", "names", "attrs")
CallFrame = _struct(
    *_HEADER,
    "api",
    "ctx",
    ("stage", np.int32),
    ("args", Args),
    ("rets", Rets),
    ("attrs", Attrs),
    "future",
)

Extension_Base = _struct("struct_size", ("type", np.int32), "next")
Metadata_Extension = _struct(("extension_base", Extension_Base), "metadata")
Metadata = _struct("struct_size", ("api_version", Api_Version), ("traits", np.uint32))

Error_Create_Args = _struct(*_HEADER, "message", ("errc", np.int32))
Error_Destroy_Args = _struct(*_HEADER, "error")
Stream_Get_Args = _struct(*_HEADER, "ctx", "stream")
ThreadPool_Schedule_Args = _struct(*_HEADER, "ctx", "task", "data")
ThreadPool_NumThreads_Args = _struct(*_HEADER, "ctx", "num_threads")
Future_Create_Args = _struct(*_HEADER, "future")
Future_SetAvailable_Args = _struct(*_HEADER, "future")
Future_SetError_Args = _struct(*_HEADER, "future", "error")

ByteSpan = _struct("ptr", "len")
# Version 0.4 adds `record`, where earlier ones read `traits`. One layout serves while both are 0.
Handler_Bundle = _struct("instantiate", "prepare", "initialize", "execute", "record")
Handler_Register_Args = _struct(
    *_HEADER,
    ("name", ByteSpan),
    ("platform", ByteSpan),
    ("bundle", Handler_Bundle),
    ("traits", np.uint32),
)
