"""What computes each CUDA op on the CPU: the op itself, unless only CUDA has it or its dtypes."""

import functools

import torch
import torch.nn.functional as F
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from kfuse.torch._cuda_ops import cuda_decompositions
from tests.virtual_gpu import attention

aten = torch.ops.aten

_CPU_KEYS = (
    "CPU",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)


def _in_float32(function):
    """For an op whose CUDA kernel keeps float32 beside 16-bit floats, where the CPU's would not."""

    def run(*args, **kwargs):
        widened = []

        def widen(x):
            if x.dtype not in (torch.float16, torch.bfloat16):
                return x
            widened.append((x, x.float()))
            return widened[-1][1]

        args, kwargs = tree_map_only(torch.Tensor, widen, (args, kwargs))
        results = function(*args, **kwargs)
        # A batch norm updates its running statistics.
        for x, wide in widened:
            if not torch.equal(x.float(), wide) and not wide.isnan().any():
                x.copy_(wide)
        return results

    return run


def _cudnn_batch_norm_backward(x, gradient, weight, *statistics_and_epsilon):
    *statistics, epsilon, _ = statistics_and_epsilon
    return aten.native_batch_norm_backward(
        gradient, x, weight, *statistics, True, epsilon, [True] * 3
    )


def _with_out_dtype(op):
    return lambda *args, **kwargs: op(*(x.float() for x in args[:-1]), **kwargs)


_WIDENED = (
    aten._fused_rms_norm.default,
    aten._fused_rms_norm_backward.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit.no_stats,
    aten._weight_norm_interface.default,
    aten._weight_norm_interface_backward.default,
    aten.multilabel_margin_loss_backward.default,
    aten.multilabel_margin_loss_forward.default,
    aten.native_batch_norm.default,
    aten.native_batch_norm_backward.default,
    aten.native_layer_norm.default,
    aten.native_layer_norm_backward.default,
)
_REFERENCES = {
    **attention.REFERENCES,
    # Tests hold these to the CPU's own cells, which are written as other ops.
    **{op: f for op, f in cuda_decompositions().items() if "_thnn" in op.name()},
    aten._softmax.default: lambda x, axis, _: x.softmax(
        axis, torch.promote_types(x.dtype, torch.float32)
    ),
    aten._log_softmax.default: lambda x, axis, _: x.log_softmax(
        axis, torch.promote_types(x.dtype, torch.float32)
    ),
    aten._softmax_backward_data.default: lambda g, y, axis, _: aten._softmax_backward_data(
        g, y, axis, g.dtype
    ),
    aten._log_softmax_backward_data.default: lambda g, y, axis, _: aten._log_softmax_backward_data(
        g, y, axis, g.dtype
    ),
    aten._fused_rms_norm.default: decomposition_table[aten._fused_rms_norm.default],
    aten.cudnn_batch_norm.default: _in_float32(
        lambda *args: (*aten.native_batch_norm(*args), None)
    ),
    aten.cudnn_batch_norm_backward.default: _in_float32(_cudnn_batch_norm_backward),
    aten.cudnn_affine_grid_generator.default: lambda theta, *size: F.affine_grid(theta, size, True),
    aten.cudnn_affine_grid_generator_backward.default: lambda gradient, *size: (
        aten.affine_grid_generator_backward(gradient, size, True)
    ),
    aten.cudnn_grid_sampler.default: lambda x, grid: aten.grid_sampler_2d(x, grid, 0, 0, True),
    aten.cudnn_grid_sampler_backward.default: lambda x, grid, gradient: (
        aten.grid_sampler_2d_backward(gradient, x, grid, 0, 0, True, [True, True])
    ),
    aten.addmm.dtype: _with_out_dtype(aten.addmm),
    aten.baddbmm.dtype: _with_out_dtype(aten.baddbmm),
    aten.bmm.dtype: _with_out_dtype(aten.bmm),
    aten.mm.dtype: _with_out_dtype(aten.mm),
    # CUDA lays the positions out by columns.
    aten.nonzero.default: lambda x: x.nonzero().t().contiguous().t(),
}


@functools.cache
def reference_for(op):
    has_kernel = any(
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), k) for k in _CPU_KEYS
    )
    function = _REFERENCES.get(op) or (op if has_kernel else decomposition_table.get(op))
    if function is None:
        raise NotImplementedError(f"the virtual GPU has no values for {op}, which only CUDA has")
    return _in_float32(function) if op in _WIDENED else function
