"""The PyTorch device, threads and differentiable implementation of the operations of `predictors.deep`."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import override

import numpy as np

from hepmva.predictors.deep.operations import EPSILON, MASKED_LOGIT, Cell, Layer, Operations
from hepmva.utils.errors import InputError, warn

# Every module must be importable without PyTorch. Learners check for it before they call this one.
with suppress(ImportError):
    import torch
    from torch import Tensor
    from torch.nn import functional


_THREAD_COUNT_LOCK = threading.Lock()


def select_device(name: str) -> torch.device:
    """Return the device for the option value `name`. "auto" falls back to the CPU, and "cuda" raises instead."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(
            f"device is cuda, but PyTorch {torch.__version__} finds no GPU here. "
            "Set device: auto, or run where there is a GPU and a CUDA build of PyTorch."
        )
    if not (cause := _probe_gpu()):
        return torch.device("cuda", torch.cuda.current_device())
    problem = f"PyTorch {torch.__version__} cannot run on this GPU ({cause})"
    remedy = "a build of PyTorch that supports the GPU and its driver"
    if name != "auto":
        raise InputError(f"device is cuda, but {problem}. Set device: auto, or install {remedy}.")
    warn(f"{problem}, so training uses the CPU. To use the GPU, install {remedy}.")
    return torch.device("cpu")


@cache
def _probe_gpu() -> str | None:
    """Return the error of a test step, if any, since PyTorch also reports GPUs that it has no kernels for."""
    try:
        run_probe_step(torch.device("cuda", torch.cuda.current_device()))
    except Exception as error:  # PyTorch's CUDA errors share no narrower base class.
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def run_probe_step(device: torch.device) -> float:
    """Run a forward and a backward pass through each kind of kernel that the networks use.

    Args:
        device: The device to test.

    Returns:
        The norm of the gradient. Reading it raises any asynchronous error of the device.
    """
    width = 8
    dense = Layer(np.ones((width, width), np.float32), np.ones(width, np.float32))
    convolution = Layer(np.ones((width, 3, 3, width), np.float32), dense.biases)
    with torch.enable_grad():
        tensors = {
            layer: (
                torch.tensor(layer.weights, device=device, requires_grad=True),
                torch.tensor(layer.biases, device=device, requires_grad=True),
            )
            for layer in (dense, convolution)
        }
        ops = TorchOperations(tensors)
        with get_autocast_context(device):
            x = ops.conv2d(torch.ones((2, 2, 2, width), device=device), convolution).flatten(1, 2)
            x = ops.dense(x, dense) + ops.run_recurrent(x, "elman", dense, dense)
            x = ops.attend(ops.concat([x] * 3), x[..., 0] > 0, 1, width)
        (gradient,) = torch.autograd.grad(x.float().sum(), tensors[convolution][0])
    return float(gradient.norm())


def _uses_mixed_precision(device: torch.device) -> bool:
    """Return whether products use bfloat16, which GPUs support from compute capability 8."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def get_autocast_context(device: torch.device) -> AbstractContextManager[object]:
    """Return a context that enables mixed precision if `device` supports it."""
    return torch.autocast("cuda", torch.bfloat16) if _uses_mixed_precision(device) else nullcontext()


def describe_device(device: torch.device) -> str:
    """Return the name and precision of `device`, for the notes of a fit."""
    if device.type == "cpu":
        return "the CPU"
    return f"{torch.cuda.get_device_name(device)}{', in mixed precision' if _uses_mixed_precision(device) else ''}"


def create_executor(thread_count: int) -> ThreadPoolExecutor:
    """Return a pool of `thread_count` threads that each run PyTorch single-threaded, for reproducible rounding.

    PyTorch's settings are thread-local, so new threads neither inherit nor change those of the caller.
    """
    return ThreadPoolExecutor(thread_count, "hepmva-torch", initializer=_initialise_thread)


def run_tasks[Result](executor: Executor, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return the results of `tasks`. The caller, a thread of `executor`, runs those that no other has started."""
    futures = {task: executor.submit(task) for task in tasks[1:]}
    local_results = {task: task() for task in tasks if task not in futures or futures[task].cancel()}
    return [local_results[task] if task in local_results else futures[task].result() for task in tasks]


def _initialise_thread() -> None:
    with _THREAD_COUNT_LOCK:
        default = torch.get_num_threads()
        torch.set_num_threads(1)
        # That call also changed the default for new threads. Calling it in another thread restores only the default.
        restore_thread = threading.Thread(target=torch.set_num_threads, args=(default,))
        restore_thread.start()
        restore_thread.join()
    # Vanishing gradients become subnormal, which is very slow on many processors.
    torch.set_flush_denormal(True)


@dataclass
class TorchOperations(Operations):
    """One forward pass through a network, with `tensors` as the weights and biases of its layers."""

    tensors: Mapping[Layer, tuple[Tensor, Tensor]]
    batch_norm: bool = False
    """Standardise each convolution's products over the batch, before its biases are added."""
    dropout: float = 0.0
    seed: int = 0
    moments: dict[Layer, Tensor] = field(default_factory=dict)
    """The batch means and variances that `batch_norm` computed."""

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed) if self.dropout else None

    @override
    def dense(self, x: Tensor, layer: Layer) -> Tensor:
        return functional.linear(x, *self.tensors[layer])

    @override
    def relu(self, x: Tensor) -> Tensor:
        return torch.relu(x)

    @override
    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), dim=-1) if len(parts) > 1 else parts[0]

    @override
    def apply_dropout(self, x: Tensor) -> Tensor:
        if self._rng is None:
            return x
        # PyTorch's own dropout draws on a generator that all threads share.
        keep_mask = self._rng.random(x.shape, np.float32) >= self.dropout
        return x * torch.from_numpy(keep_mask * np.float32(1 / (1 - self.dropout))).to(x.device)

    @override
    def conv2d(self, x: Tensor, layer: Layer) -> Tensor:
        weights, biases = self.tensors[layer]
        x, weights = x.permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2)
        x = functional.conv2d(x, weights, None if self.batch_norm else biases, padding=weights.shape[2] // 2)
        if self.batch_norm:
            mean, variance = self.moments[layer] = biases.new_zeros((2, layer.output_count))
            gain = torch.ones_like(biases)
            x = functional.batch_norm(x, mean, variance, gain, biases, training=True, momentum=1, eps=EPSILON)
        return x.permute(0, 2, 3, 1)

    @override
    def max_pool2d(self, x: Tensor, size: int) -> Tensor:
        return functional.max_pool2d(x.permute(0, 3, 1, 2), size, ceil_mode=True).permute(0, 2, 3, 1)

    @override
    def flatten(self, x: Tensor) -> Tensor:
        return x.flatten(1)

    @override
    def run_recurrent(self, x: Tensor, cell: Cell, entry: Layer, feedback: Layer) -> Tensor:
        weights, biases = zip(self.tensors[entry], self.tensors[feedback], strict=True)
        initial_state = x.new_zeros((1, len(x), feedback.input_count))
        # With biases, one layer, no dropout, for training, one direction, events first.
        settings = (True, 1, 0.0, torch.is_grad_enabled(), False, True)
        if cell == "lstm":
            return torch.lstm(x, (initial_state, initial_state), (*weights, *biases), *settings)[0]
        return (torch.gru if cell == "gru" else torch.rnn_tanh)(x, initial_state, (*weights, *biases), *settings)[0]

    @override
    def layer_norm(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], eps=EPSILON)

    @override
    def attend(self, x: Tensor, present: Tensor, heads: int, size: int) -> Tensor:
        queries, keys, values = (part.transpose(1, 2) for part in torch.unflatten(x, 2, (3, heads, size)).unbind(2))
        logits = (~present * MASKED_LOGIT).to(x.dtype)[:, None, None]
        return functional.scaled_dot_product_attention(queries, keys, values, logits).transpose(1, 2).flatten(2)

    @override
    def masked_sum(self, x: Tensor, mask: Tensor) -> Tensor:
        return (x * mask[..., None]).sum(dim=1)
