"""In place of nvImageCodec's GPU decoders, which cannot run on the stand-in."""

import cupy
import numpy as np
from nvidia import nvimgcodec

_Decoder = nvimgcodec.Decoder


class _Image:
    """Spoilt as soon as it is dropped, whatever is queued: the worst that the library may do."""

    def __init__(self, pixels):
        self._array = cupy.asarray(np.array(pixels), blocking=True)
        self.shape = self._array.shape
        self.__cuda_array_interface__ = self._array.__cuda_array_interface__

    def __del__(self):
        with self._array.device, cupy.cuda.Stream(non_blocking=True) as other:
            self._array.data.memset_async(0, self._array.nbytes, other)
            other.synchronize()


class HostDecoder:
    """Decodes with the library's CPU backend, and uploads on the caller's stream."""

    def __init__(self, device_id, backends, **options):
        assert backends is None
        cpu = [nvimgcodec.Backend(nvimgcodec.BackendKind.CPU_ONLY)]
        self._device, self._decoder = device_id, _Decoder(-99999, backends=cpu, **options)

    def decode(self, streams, *, params, cuda_stream):
        assert self._device == cupy.cuda.Device().id
        assert cuda_stream == cupy.cuda.get_current_stream().ptr
        images = self._decoder.decode(streams, params=params)
        return [None if image is None else _Image(image) for image in images]
