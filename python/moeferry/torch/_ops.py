"""Gives the ops their shapes for tracing, and their gradients.

dispatch (weighted), combine and dot_rows are the three partial derivatives of one sum, over t and k, of
weights[t, k] * <x[t], rows[slots[t, k]]>. So each one's gradients are the other two, to any order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from moeferry import _native
from moeferry._ops import Layout
from moeferry.torch._extension import ops

# The registered ops take two arrays, and then counts, offsets, slots, invalid and align. The functions here
# take the two arrays and a tuple that starts with those five.
Op = Callable[..., Tensor]
Parts = tuple[Any, ...]


# Private to torch, and so looked up with care: without them the shortcuts below lose only their guards.
_in_transform = getattr(torch._C, "_are_functorch_transforms_active", bool)
_in_mode = getattr(torch._C, "_len_torch_dispatch_stack", bool)
_in_function_mode = getattr(torch._C, "_is_torch_function_mode_enabled", bool)
_in_trace = getattr(torch._C, "_get_tracing_state", bool)
_in_profile = getattr(torch._C._autograd, "_profiler_enabled", bool)
_TENSORS = _native.Tensors(Tensor, torch.nn.Parameter)


def _is_watched() -> bool:
    """Return whether something must see the call go through torch's dispatcher."""
    return bool(_in_function_mode() or _in_profile())


def count_rows(slots: Tensor, experts: int, align: int) -> int:
    """As the C library does, but also for symbolic shapes."""
    choices: Any = slots.numel()
    if align == 1:
        return choices  # type: ignore[no-any-return]
    # torch.jit.trace gives sizes as tensors, and records what is computed from them.
    used = choices.clamp(max=experts) if isinstance(choices, Tensor) else torch.sym_min(experts, choices)
    return (choices + used * (align - 1)) // align * align  # type: ignore[no-any-return]


@torch.library.register_fake("moeferry::route")
def _route_shapes(topk_ids: Tensor, num_experts: int, align: int) -> tuple[Tensor, ...]:
    shapes = (num_experts,), (num_experts + 1,), topk_ids.shape, (2,)
    return tuple(topk_ids.new_empty(shape, dtype=torch.int32) for shape in shapes)


def _dispatch_shape(x: Tensor, _: object, *layout: Any) -> Tensor:
    counts, _, slots, _, align = layout
    return x.new_empty((count_rows(slots, counts.shape[0], align), x.shape[1]))


def _combine_shape(rows: Tensor, _: object, *layout: Any) -> Tensor:
    return rows.new_empty((layout[2].shape[0], rows.shape[1]))


def _dot_rows_shape(x: Tensor, _: object, *layout: Any) -> Tensor:
    return x.new_empty(layout[2].shape, dtype=torch.promote_types(x.dtype, torch.float32))


def _versions(layout: Parts) -> tuple[int, ...]:
    """Return how often each of the layout's arrays has been written in place."""
    try:
        return layout[0]._version, layout[1]._version, layout[2]._version, layout[3]._version
    except RuntimeError as error:
        raise RuntimeError(
            "a layout that was made in inference mode cannot be saved for backward; "
            "call route outside torch.inference_mode()"
        ) from error


def _saved(ctx: Any) -> tuple[Any, Any]:
    """Return the two arrays that `_save` kept, or raise if they or the layout have changed since."""
    if (versions := _versions(ctx.layout)) != ctx.versions:
        changed = next(index for index in range(4) if versions[index] != ctx.versions[index])
        raise RuntimeError(
            f"layout.{Layout._fields[changed]}, which is needed for gradient computation, has been modified "
            f"by an inplace operation: it is at version {versions[changed]}; expected version "
            f"{ctx.versions[changed]} instead. Route into a new layout, or run the backward pass first"
        )
    return ctx.saved_tensors or (None, None)


def _save(ctx: Any, first: Tensor, second: Tensor | None, layout: Parts) -> None:
    """The op and the eager call must save alike, since checkpointing may run one and then the other."""
    # Not by save_for_backward, which costs more, and checks nothing under a checkpoint or other hooks.
    ctx.layout, ctx.versions = layout, _versions(layout)
    # An array is needed only for the other's gradient. Keeping it otherwise would pin large activations.
    if second is not None:
        ctx.save_for_backward(
            first if second.requires_grad else None, second if first.requires_grad else None
        )


def _define(name: str, shape: Op, first_gradient: Op, second_gradient: Op) -> Op:
    """Each gradient takes the result's gradient, the op's other array and the layout."""
    op, no_grad = getattr(ops, name).default, getattr(ops, name).no_grad

    kernel = getattr(no_grad, "_op", no_grad)  # without the Python frame around it

    shortcut = getattr(_TENSORS, name, lambda *arguments: None)

    def gradients(ctx: Any, grad: Tensor, first: Any, second: Any) -> tuple[Any, Any]:
        grad = grad.float() if grad.element_size() == 1 else grad  # fp8 can be moved, but not summed
        wanted = ctx.needs_input_grad
        return (
            first_gradient(grad, second, ctx.layout) if wanted[0] else None,
            second_gradient(grad, first, ctx.layout) if wanted[1] else None,
        )

    def setup_traced(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        _save(ctx, inputs[0], inputs[1], inputs[2:])

    def backward_traced(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *gradients(ctx, grad, *_saved(ctx)), *(None,) * 5

    def forward(ctx: Any, first: Tensor, second: Tensor | None, layout: Parts) -> Tensor:
        _save(ctx, first, second, layout)
        out: Tensor | None = None if _is_watched() else shortcut(first, second, layout)
        return kernel(first, second, *layout[:5]) if out is None else out

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second = _saved(ctx)
        is_plain = not (torch.is_grad_enabled() or _in_mode() or _in_trace() or _is_watched())
        if name == "combine" and all(ctx.needs_input_grad[:2]) and is_plain:
            both = _TENSORS.combine_backward(grad.contiguous(), first, second, ctx.layout)
            if both:
                return *both, None
        return *gradients(ctx, grad, first, second), None

    def fake(*inputs: Any) -> Tensor:
        # This also serves meta tensors. One of those among real ones would give uninitialised memory.
        for argument, value in zip(op._schema.arguments, inputs, strict=True):
            if isinstance(value, Tensor) and value.device != inputs[0].device:
                raise ValueError(
                    f"{argument.name} is on {value.device}, not {inputs[0].device}; move it there"
                )
        return shape(*inputs)

    torch.library.register_fake(op, fake)
    torch.library.register_fake(no_grad, fake)
    torch.library.register_autograd(op, backward_traced, setup_context=setup_traced)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"moeferry_{name}", (torch.autograd.Function,), methods)
    # Function.apply only adds support for torch.func, which is refused below, at a third of the call's cost.
    apply = super(torch.autograd.Function, function).apply

    def call(first: Tensor, second: Tensor | None, layout: Parts) -> Tensor:
        """Tracers get the op. Eager calls get the same result by ways that cost the host much less."""
        if torch.compiler.is_compiling():
            return op(first, second, *layout[:5])
        if _in_transform() or getattr(forward_ad, "_current_level", -1) >= 0:
            raise RuntimeError(
                f"moeferry's {name} has no forward mode and no torch.func rules; use backward()"
            )
        if _in_mode() or _in_trace():
            return op(first, second, *layout[:5])
        if (first.requires_grad or (second is not None and second.requires_grad)) and torch.is_grad_enabled():
            return apply(first, second, layout)
        # As in forward. A function for the two would cost every call a Python frame.
        out: Tensor | None = None if _is_watched() else shortcut(first, second, layout)
        return kernel(first, second, *layout[:5]) if out is None else out

    return call


dispatch: Op = _define(
    "dispatch",
    _dispatch_shape,
    lambda grad, weights, layout: combine(grad, weights, layout),
    lambda grad, x, layout: dot_rows(x, grad, layout),
)
combine: Op = _define(
    "combine", _combine_shape, dispatch, lambda grad, rows, layout: dot_rows(grad, rows, layout)
)
dot_rows: Op = _define(
    "dot_rows",
    _dot_rows_shape,
    lambda grad, rows, layout: combine(rows, grad, layout),
    lambda grad, x, layout: dispatch(x, grad, layout),
)
