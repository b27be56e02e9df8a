"""Tensors that say they are on "cuda" and hold CPU values. pretend_gpu.py starts their process.

As on CUDA, mixing devices and `.numpy()` raise, CUDA's autocast rules apply, and the device has a
random generator of its own. Each operation that would make the host wait is counted by source
line. CUDA's kernels, memory, streams and NCCL are not imitated.
"""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module

import torch
import torch.nn.functional as F
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten = torch.ops.aten
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host needs their result, or its size.
READING = {
    *(aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.allclose),
    *(aten.nonzero, aten.masked_select, aten.bincount),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive),
}
SOFTMAX = {aten._softmax, aten._log_softmax}
SOFTMAX_BACKWARD = {aten._softmax_backward_data, aten._log_softmax_backward_data}
LIBRARIES = ("/mmsgg/", "/mmdet/", "/mmengine/", "/mmcv/")

_generator = torch.Generator()
_counting = []
_kernels = torch.library.Library("aten", "IMPL")


@dataclass
class Waits:
    """How often each source line made the host wait for the device."""

    reads: Counter = field(default_factory=Counter)
    uploads: Counter = field(default_factory=Counter)

    def __repr__(self):
        lines = [f"{self.reads.total()} reads, {self.uploads.total()} blocking uploads"]
        for kind, places in ("read", self.reads), ("upload", self.uploads):
            lines += [f"{count:5} {kind:6} {place}" for place, count in places.most_common()]
        return "\n".join(lines)


@contextmanager
def counting_waits():
    """Gives the `Waits` of the block."""
    _counting.append(Waits())
    try:
        yield _counting[-1]
    finally:
        _counting.pop()


def _wait(kind):
    """Charges a wait to the innermost line of mmsgg or OpenMMLab."""
    frame, place = sys._getframe(), None
    while frame and not place:
        name = frame.f_code.co_filename
        if "/tests/" not in name and (start := max(map(name.rfind, LIBRARIES))) >= 0:
            place = None if "/torch/" in name else f"{name[start + 1 :]}:{frame.f_lineno}"
        frame = frame.f_back
    for waits in _counting:
        getattr(waits, kind)[place or "elsewhere"] += 1


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=CUDA)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *args):
        return GpuTensor(inner["held"])

    def tolist(self):
        _wait("reads")
        return self.held.tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def data_ptr(self):
        return self.held.data_ptr()

    def __array__(self, *args, **kwargs):
        return self.numpy()

    def __repr__(self):
        return f"GpuTensor({self.held!r})"

    def __format__(self, spec):
        return repr(self) if self.dim() else format(self.item(), spec)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = GpuTensor(self.held.clone())
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy


class _Creating(TorchDispatchMode):
    """Catches the operations that make a device tensor from none."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})


def _dispatch(func, args, kwargs):
    tensors = _tensors((*args, *kwargs.values()))
    host = [each for each in tensors if not isinstance(each, GpuTensor)]
    from_gpu, device = len(host) < len(tensors), kwargs.get("device")
    to_gpu = from_gpu if device is None else torch.device(device).type == "cuda"
    if not from_gpu and not to_gpu:
        return func(*args, **kwargs)
    if func is aten.copy_.default:
        _check_copy(isinstance(args[1], GpuTensor), isinstance(args[0], GpuTensor), any(args[2:]))
        _compute(func, args, kwargs)
        return args[0]
    if func is aten._to_copy.default:
        _check_copy(from_gpu, to_gpu, kwargs.get("non_blocking"))
    elif func.overloadpacket in INDEXING:
        _check_indexing(*args[:3])
    elif from_gpu:
        _check_operands(func, args, kwargs, host)
    output = _compute(func, args, kwargs)
    if not to_gpu:
        return output
    output = _on_gpu(output)
    if func.is_view or (func._schema.is_mutable and output is not None):
        return return_and_correct_aliasing(func, args, kwargs, output)
    return output


def _check_copy(from_gpu, to_gpu, non_blocking):
    if from_gpu and not to_gpu:
        _wait("reads")
    elif to_gpu and not from_gpu and not non_blocking:
        _wait("uploads")


def _check_indexing(tensor, indices, values=None):
    if not isinstance(tensor, GpuTensor):
        raise RuntimeError("indices should be on the same device as the indexed tensor (cpu)")
    from_host = values is not None and not isinstance(values, GpuTensor)
    if from_host and values.dim():
        raise RuntimeError("the values are on cpu, and the indexed tensor is on cuda:0")
    indices = [index for index in indices if index is not None]
    for index in indices:
        if not isinstance(index, GpuTensor):
            _wait("uploads")
        elif index.dtype == torch.bool and not (from_host and len(indices) == 1):
            _wait("reads")  # A mask becomes indices, unless one number fills it.


def _check_operands(func, args, kwargs, host):
    writes_to_host = (
        host and func._schema.is_mutable and any(host[0] is t for t in _tensors(args[:1]))
    )
    if writes_to_host or any(tensor.dim() for tensor in host):
        raise RuntimeError(f"{func}: expected all tensors on one device, but found cuda:0 and cpu")
    unsized = func is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None
    if unsized or func.overloadpacket in READING:
        _wait("reads")


def _compute(func, args, kwargs):
    """The operation on the CPU values."""
    args, kwargs = _on_host(args), {name: _on_host(value) for name, value in kwargs.items()}
    # Only CUDA's softmax widens half precision itself.
    if func.overloadpacket in SOFTMAX and args[2]:
        return func(args[0].float(), args[1], False)
    if func.overloadpacket in SOFTMAX_BACKWARD:
        return func(*args[:3], args[0].dtype).to(args[3])
    with _device_generator() if torch.Tag.nondeterministic_seeded in func.tags else nullcontext():
        return func(*args, **kwargs)


def _tensors(values):
    """Operators nest their arguments one list deep. torch's `tree_leaves` takes far longer."""
    flat = (v for value in values for v in (value if type(value) in (list, tuple) else (value,)))
    return [value for value in flat if isinstance(value, torch.Tensor)]


def _on_gpu(value):
    if type(value) in (list, tuple):
        return type(value)(map(_on_gpu, value))
    return GpuTensor(value) if isinstance(value, torch.Tensor) else value


def _on_host(value):
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    if isinstance(value, GpuTensor):
        return value.held
    return CPU if isinstance(value, torch.device) and value.type == "cuda" else value


@contextmanager
def _device_generator():
    host_state = torch.get_rng_state()
    torch.set_rng_state(_generator.get_state())
    yield
    _generator.set_state(torch.get_rng_state())
    torch.set_rng_state(host_state)


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
    """torch's own asks the driver which kernel to use."""
    logits = query * (scale or query.shape[-1] ** -0.5) @ key.mT
    if is_causal:
        attn_mask = torch.ones(logits.shape[-2:], dtype=torch.bool, device=query.device).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        logits = logits.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        logits = logits + attn_mask
    return F.dropout(logits.softmax(-1), dropout_p) @ value


def _lstm_cell(input_gates, hidden_gates, before, input_bias=None, hidden_bias=None):
    """A kernel that only CUDA has. It returns the state, the cell and the opened gates."""
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * before + i * g
    return o * cell.tanh(), cell, torch.cat([i, f, g, o], 1)


def _lstm_cell_backward(of_state, of_cell, before, cell, gates, has_bias):
    i, f, g, o = gates.chunk(4, 1)
    of_state = 0 if of_state is None else of_state
    total = of_state * o * (1 - cell.tanh() ** 2) + (0 if of_cell is None else of_cell)
    parts = g * i * (1 - i), before * f * (1 - f), i * (1 - g**2)
    of_gates = torch.cat([*(total * p for p in parts), of_state * cell.tanh() * o * (1 - o)], 1)
    return of_gates, total * f, of_gates.sum(0) if has_bias else None


def _copying(load):
    """Loads by copying, as on a real GPU. An LSTM's weights cannot be swapped."""

    def load_state_dict(*args, **kwargs):
        torch.__future__.set_swap_module_params_on_conversion(False)
        try:
            return load(*args, **kwargs)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(True)

    return load_state_dict


def install():
    """Makes `torch.cuda` report one GPU with bf16, for the rest of the process."""
    import_module("torch._dynamo")  # Its import would ask a real driver.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("spare")
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=)` is then a copy.
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.nn.Module.load_state_dict = _copying(torch.nn.Module.load_state_dict)
    answers = dict.fromkeys(("_lazy_init", "set_device", "synchronize", "empty_cache"))
    answers |= {"is_available": True, "device_count": 1, "current_device": 0}
    answers |= {"get_device_name": "pretend GPU", "get_device_capability": (8, 0)}
    answers |= {"is_bf16_supported": True, "is_current_stream_capturing": False}
    answers |= {"max_memory_allocated": 0, "reset_peak_memory_stats": None}
    answers |= {"set_sync_debug_mode": None}
    answers |= {"get_arch_list": ["sm_80"], "device": nullcontext()}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    # Another seed than the host's, so that code which mixes the two generators up gets caught.
    torch.cuda.manual_seed = torch.cuda.manual_seed_all = lambda s: _generator.manual_seed(s + 1)
    torch.cuda.get_rng_state = lambda *args, **kwargs: _generator.get_state()
    torch.cuda.set_rng_state = lambda state, *args, **kwargs: _generator.set_state(state)
    torch.cuda._initialized = True
    checkpoint.DefaultDeviceType.set_device_type("cuda")
    F.scaled_dot_product_attention = _attention
    torch.inference_mode = torch.no_grad  # Under it, a subclass would see composite operators.
    _kernels.impl("_thnn_fused_lstm_cell", _lstm_cell, "CPU")
    _kernels.impl("_thnn_fused_lstm_cell_backward_impl", _lstm_cell_backward, "CPU")
    _Creating().__enter__()
