"""The virtual GPU's control panel (control.h), for a process that scripts/virtual-gpu started."""

import contextlib
import ctypes
import functools
import os

# "values" or "null", and None on any other machine.
MODE = os.environ.get("KFUSE_VIRTUAL_GPU")

Work = ctypes.CFUNCTYPE(ctypes.c_bool)

_SIGNATURES = {
    "virtual_gpu_launches": (ctypes.c_int64,),
    "virtual_gpu_thread_launches": (ctypes.c_int64,),
    "virtual_gpu_mute": (None, ctypes.c_bool),
    "virtual_gpu_is_muted": (ctypes.c_bool,),
    "virtual_gpu_host_address": (ctypes.c_void_p, ctypes.c_uint64),
    "virtual_gpu_perform": (ctypes.c_int, ctypes.c_void_p, Work),
    "cudaStreamSynchronize": (ctypes.c_int, ctypes.c_void_p),
    "cudaGetLastError": (ctypes.c_int,),
}


@functools.cache
def library():
    loaded = ctypes.CDLL("libcuda.so.1")
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def launches():
    """The kernels, copies, fills and library calls that the process has issued."""
    return library().virtual_gpu_launches()


def thread_launches():
    return library().virtual_gpu_thread_launches()


def is_muted():
    return library().virtual_gpu_is_muted()


@contextlib.contextmanager
def muted():
    """Makes the machine null for this thread."""
    before = is_muted()
    library().virtual_gpu_mute(True)
    try:
        yield
    finally:
        library().virtual_gpu_mute(before)
