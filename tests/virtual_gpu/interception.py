"""Puts a function between PyTorch's dispatcher and its CUDA kernels, on every thread."""

import functools
import warnings

import numpy
import torch

# Composite ops whose CUDA code is reached through no further op, or through one that only CUDA has.
_COMPOSITES = ("copy_", "_convolution", "convolution", "convolution_backward")
# These launch nothing but copies, and their callers hold the storage that they change.
_ALLOCATING = ("empty", "empty_strided", "resize_", "set_", "record_stream")


def _ops():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, local = name.partition("::")
        packet, _, overload = local.partition(".")
        if namespace != "aten" or packet in _ALLOCATING:
            continue
        if local in _COMPOSITES or torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA"):
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if not op.is_view:
                yield op


def wrapped_numbers(op, args):
    """Where numbers stand for tensors. They arrive as numbers, which few overloads take back."""
    return [
        k
        for k, (argument, declared) in enumerate(zip(args, op._schema.arguments, strict=False))
        if isinstance(argument, int | float | complex) and "Tensor" in str(declared.type)
    ]


def _call(op, kernel, keys, /, *args, **kwargs):
    args = list(args)
    for k in wrapped_numbers(op, args):
        other = next((x for x in args if isinstance(x, torch.Tensor)), args[k])
        exact = torch.tensor(numpy.array(args[k]), device="cpu")
        args[k] = exact.to(torch.result_type(other, args[k]))
    return kernel.call_boxed(keys, *args, **kwargs)


def intercept(handle):
    """Calls `handle(op, kernel, args, kwargs)` in place of each kernel, while the result lives."""
    library = torch.library.Library("aten", "IMPL")

    # TorchDynamo would otherwise compile this frame, when a compiled function runs an op eagerly.
    @torch._disable_dynamo
    def stand_in(op, kernel, keys, /, *args, **kwargs):
        with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), torch.no_grad():
            return handle(op, functools.partial(_call, op, kernel, keys), args, kwargs)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in _ops():
            kernel = torch.library.get_kernel(op, "CUDA")
            library.impl(op, functools.partial(stand_in, op, kernel), "CUDA", with_keyset=True)
    return library
