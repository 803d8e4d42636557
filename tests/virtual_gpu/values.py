"""Gives PyTorch's CUDA ops their values.

An op first runs muted, and so makes its own checks and allocates its own results. The CPU then
computes them, on the host's view of the device's memory.
"""

import itertools
import re
import traceback
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tests.virtual_gpu import control
from tests.virtual_gpu.interception import intercept, wrapped_numbers
from tests.virtual_gpu.references import reference_for

# Ops whose host code reads what their kernels wrote, or calls a library that has no stand-in.
_CPU_ALONE = re.compile(
    r"_?linalg_(?!cross|vector_norm)|_fft_|cholesky|_cholesky|geqrf|ormqr|triangular_solve"
    r"|_?ctc_loss|_?unique|bincount|histc|masked_select|nonzero(?!_static)|repeat_interleave"
)
_INDEXING = (torch.ops.aten.index, torch.ops.aten._index_put_impl_)

_kept = []
_captured_draws = itertools.count(1)


def install():
    _kept.append(intercept(_perform))


@dataclass(frozen=True)
class _Place:
    """Where a CUDA tensor's elements lie. Like a captured kernel, it keeps no memory alive."""

    storage_address: int
    storage_bytes: int
    dtype: torch.dtype
    geometry: tuple
    is_conj: bool
    is_neg: bool

    @staticmethod
    def of(x):
        storage, geometry = x.untyped_storage(), (x.storage_offset(), x.shape, x.stride())
        return _Place(
            storage.data_ptr(), storage.nbytes(), x.dtype, geometry, x.is_conj(), x.is_neg()
        )

    def on_host(self):
        address = control.library().virtual_gpu_host_address(self.storage_address)
        storage = torch._C._construct_storage_from_data_pointer(
            address or 0, torch.device("cpu"), self.storage_bytes
        )
        x = torch.empty(0, dtype=self.dtype, device="cpu").set_(storage, *self.geometry)
        torch._C._set_conj(x, self.is_conj)
        torch._C._set_neg(x, self.is_neg)
        return x


def _is_cuda(x):
    return isinstance(x, torch.Tensor) and x.is_cuda


def _described(leaf):
    """What stands for an argument or a result until the CPU computes."""
    if isinstance(leaf, torch.device):
        return torch.device("cpu")
    if isinstance(leaf, torch.Generator):
        return None
    return _Place.of(leaf) if _is_cuda(leaf) else leaf


def _perform(op, kernel, args, kwargs):
    if op is torch.ops.aten.copy_.default and not (args[0].is_cuda and args[1].is_cuda):
        return kernel(*args, **kwargs)
    if control.is_muted():
        return kernel(*args, **kwargs)
    if _CPU_ALONE.match(op.__name__):
        return _on_copies(op, args, kwargs)
    if op.overloadpacket in _INDEXING and any(map(_is_mask, args[1])):
        return op(args[0], _positions(args[1]), *args[2:], **kwargs)
    draw, before = _draw_for(op, kwargs), control.thread_launches()
    with control.muted():
        results = kernel(*args, **kwargs)
    if control.thread_launches() == before:
        return results
    given, places = tree_map(_described, ((args, kwargs), results))
    # A launch takes the value that a tensor on the host has now.
    given = tree_map_only(torch.Tensor, torch.clone, given)

    def compute():
        args, kwargs = tree_map_only(_Place, _Place.on_host, given)
        with torch.random.fork_rng([], enabled=draw is not None):
            if draw is not None:
                torch.default_generator.manual_seed(draw())
            function = op.overloadpacket if wrapped_numbers(op, args) else reference_for(op)
            values = function(*args, **kwargs)
        _store(values, places)
        return values

    if torch.cuda.is_current_stream_capturing():
        _record(compute)
        return results
    _finish_stream()
    values = compute()
    return results if any(map(_is_cuda, tree_leaves(results))) else values


def _is_mask(index):
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _positions(indices):
    """Masks as the positions that they select, which a muted op could not count."""
    return [axis for k in indices for axis in (k.nonzero().unbind(1) if _is_mask(k) else [k])]


def _on_copies(op, args, kwargs):
    """Runs an op that waits for the stream in any case. Its results have the CPU's strides."""
    originals = {}

    def download(x):
        copy = x.cpu()
        originals[id(copy)] = x
        return copy

    def upload(x):
        target = originals.get(id(x))
        return x.cuda() if target is None else target.resize_(x.shape).copy_(x)

    args, kwargs = tree_map_only(torch.Tensor, download, (args, kwargs))
    return tree_map_only(torch.Tensor, upload, reference_for(op)(*args, **kwargs))


def _draw_for(op, kwargs):
    """A function that gives the CPU's seed, from the CUDA generator's state before the op.

    A replay moves that state on, and so draws anew.
    """
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return None
    generator = kwargs.get("generator") or torch.cuda.default_generators[0]

    def seed(salt=0):
        return hash((generator.initial_seed(), generator.get_offset(), salt))

    if torch.cuda.is_current_stream_capturing():
        salt = next(_captured_draws)
        return lambda: seed(salt)
    now = seed()
    return lambda: now


def _store(values, places):
    if isinstance(places, list | tuple) and values is not None:
        for value, place in zip(values, places, strict=True):
            _store(value, place)
    elif isinstance(places, _Place | torch.Tensor) and values is not None and values.numel():
        target = places.on_host() if isinstance(places, _Place) else places
        # What one device keeps for its backward pass may be a stub on the other.
        if target.numel() and target.data_ptr() != values.data_ptr():
            target.copy_(values.reshape(target.shape))


def _finish_stream():
    """A fault stays with the context, for the program's next synchronisation."""
    control.library().cudaStreamSynchronize(torch.cuda.current_stream().cuda_stream)
    control.library().cudaGetLastError()


def _record(compute):
    @control.Work
    def work():
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), torch.no_grad():
                compute()
        except Exception:
            traceback.print_exc()
            return False
        return True

    _kept.append(work)
    if error := control.library().virtual_gpu_perform(
        torch.cuda.current_stream().cuda_stream, work
    ):
        raise RuntimeError(f"the capture failed with CUDA error {error}")
