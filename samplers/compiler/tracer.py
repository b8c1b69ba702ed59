"""Run a function once, and write down the ATen operations that depend on its inputs, those of autograd included.

The trace mirrors torch's storages, so views cost nothing. All that does not depend on the inputs becomes a constant.
Whatever Python reads of the inputs' values, as in a branch or a distribution's check, becomes an expectation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..networks.data.tape import mapped, tensors_in
from .decompositions import DECOMPOSITIONS
from .interpreter import Op
from .program import Buffer, Call, Instruction, Step, Trace, View, loops_over

# Beyond this many numbers in all buffers, torch's time goes into arithmetic.
_MOST_NUMBERS = 2**23
# From this many numbers on, torch's SIMD forms of exp and log are the faster.
_SIMD_SIZE = 200
# Rounding errors of alike terms add up, so a longer running total in float32 is left to torch's cascade.
_MOST_ROUNDINGS = 128

_FLOATS = torch.float32, torch.float64
_ARITHMETIC = {"add": Op.ADD, "sub": Op.SUBTRACT, "mul": Op.MULTIPLY, "div": Op.DIVIDE, "where": Op.WHERE}
_ARITHMETIC |= {"maximum": Op.MAXIMUM, "minimum": Op.MINIMUM, "abs": Op.ABS, "sqrt": Op.SQRT}
_SPECIAL = {"exp": Op.EXP, "expm1": Op.EXPM1, "log": Op.LOG, "log1p": Op.LOG1P, "tanh": Op.TANH}
_SPECIAL |= {"lgamma": Op.LGAMMA, "pow": Op.POWER}
_COMPARISONS = {"lt": Op.LESS, "gt": Op.LESS, "le": Op.AT_MOST, "ge": Op.AT_MOST, "eq": Op.EQUAL, "ne": Op.UNEQUAL}
_LOGIC = {"bitwise_and": Op.MULTIPLY, "bitwise_or": Op.MAXIMUM}
# Each number of the result is 0, or one of the first argument's.
_GATHERS = {"index", "index_select", "gather", "embedding", "flip", "roll", "repeat", "tril", "triu", "diag_embed"}
_GATHERS |= {"slice_backward", "select_backward", "diagonal_backward"}
_SHAPED_LIKE = {"new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"}
_SHAPED_LIKE |= {"empty_like", "zeros_like", "ones_like", "full_like"}
# These hand values to Python behind the dispatcher's back.
_LEAKS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "__repr__", "__format__", "__reduce_ex__"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}
_TO_NUMBERS = {"item", "__bool__", "__int__", "__index__", "__float__"}


def trace(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Trace | None]:
    """The function's outputs, and its program unless it draws random numbers, has side effects or leaves torch."""
    tracer, inputs = _Tracer(), [each.detach().clone(memory_format=torch.contiguous_format) for each in inputs]
    given = [tracer.fresh(each) for each in inputs]
    with _LeakWatch(tracer), tracer:
        outputs = function(*inputs)
    if tracer.failed or tracer.shared_with_numpy():
        return outputs, None
    return outputs, Trace(tracer.steps, given, [tracer.view(each) for each in outputs])


class _LeakWatch(TorchFunctionMode):
    def __init__(self, tracer: "_Tracer") -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, tracer, kwargs = getattr(func, "__name__", ""), self._tracer, kwargs or {}
        lists = [each for each in (*args, *kwargs.values()) if name in _FROM_LISTS and isinstance(each, list | tuple)]
        leaked = tensors_in(args if name in _LEAKS else lists)
        tracer.failed |= any(not _is_plain(each) or tracer.varies(each) for each in leaked)
        tracer.failed |= name in ("grad", "backward") and _has_own_backward(tensors_in(args[:1]))
        tracer.seen.clear()
        result = func(*args, **kwargs)
        # C++ may read values straight from memory: a number, or integers such as a packed sequence's batch sizes.
        made = tensors_in(result)
        if name in _TO_NUMBERS or (made and not name.endswith("_as")):
            seen = tracer.seen | {_address(each) for each in made if _is_plain(each)}
            read = (each for each in tensors_in((args, kwargs)) if not made or each.dtype == torch.int64)
            tracer.failed |= any(tracer.varies(each) and _address(each) not in seen for each in filter(_is_plain, read))
        return result


def _has_own_backward(outputs: Sequence[Tensor]) -> bool:
    """What Python reads of the values during a backward pass cannot be watched."""
    waiting, nodes = [each.grad_fn for each in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [each for each, _ in node.next_functions]
    return any(isinstance(node, BackwardCFunction) for node in nodes)


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step] = []
        self.failed, self._numbers = False, 0
        self.seen: set[int] = set()
        """The addresses of the operands that have come here since it was cleared."""
        self._varying: dict[int, tuple[Buffer, torch.dtype]] = {}
        self._constants: dict[tuple[torch.dtype, bytes], Buffer] = {}
        # Holding the tensors that the function made keeps their addresses from being used again.
        self._made: dict[int, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._run(func, args, kwargs or {})
        except Exception:  # the function may catch it, and no trace could tell when it would not have had to
            self.failed = True
            raise

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = tensors_in((args, kwargs))
        self.failed |= torch.Tag.nondeterministic_seeded in func.tags or self._numbers > _MOST_NUMBERS
        self.failed |= not all(_is_plain(each) and each.numel() <= _MOST_NUMBERS for each in given)
        if self.failed:
            self._made.clear()
            return func(*args, **kwargs)
        self.seen.update(map(_address, given))
        if func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:
                return func.decompose(*args, **kwargs)
        name = func.overloadpacket.__name__
        varies = name not in _SHAPED_LIKE and any(map(self.varies, given))
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:  # noqa: SLF001
            return self._mutate(func, name, args, kwargs, varies)
        result = func(*args, **kwargs)
        made = tensors_in(result)
        if not all(map(_is_plain, made)):
            self.failed = True
        elif made and name != "lift_fresh" and {*map(_address, made)} <= {*map(_address, given)}:
            self.failed |= varies and (name in ("resize_", "set_") or made[0].dtype != given[0].dtype)
        elif varies and (not made or any(each.numel() for each in made)):
            return self._record(func, name, args, kwargs, result)
        else:
            self.failed |= varies and torch.Tag.dynamic_output_shape in func.tags
            self._made |= {_address(each): each.zero_() if "empty" in name else each for each in made}
            self._numbers += sum(each.numel() for each in made)
        return result

    def varies(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.numel() > 0 and _address(value) in self._varying

    def shared_with_numpy(self) -> bool:
        """That pins a storage's size, which also shows it in a backward pass, where `_LeakWatch` sees nothing."""
        return not all(self._made[address].untyped_storage().resizable() for address in self._varying)

    def fresh(self, tensor: Tensor, dtype: torch.dtype = torch.float32) -> View:
        """Gives the tensor's storage a buffer, in `dtype` if it holds truth values."""
        size = tensor.untyped_storage().nbytes() // tensor.itemsize
        buffer = Buffer(size, dtype if tensor.dtype == torch.bool else tensor.dtype)
        self._varying[_address(tensor)] = buffer, tensor.dtype
        self._made[_address(tensor)], self._numbers = tensor, self._numbers + size
        return self.view(tensor)

    def view(self, value: Any, dtype: torch.dtype | None = None) -> View:
        """Of a tensor or a number, as it is now, converted to `dtype`."""
        if not self.varies(value):
            tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value, dtype=dtype)
            return self._constant(tensor, dtype)
        buffer, kind = self._varying[_address(value)]
        view = View(buffer, int(value.storage_offset()), tuple(value.shape), value.stride(), kind == torch.bool)
        if dtype in (None, buffer.dtype):
            return view
        span = _span(view.shape, view.strides)
        cast = replace(view, buffer=Buffer(span, dtype), offset=0)
        self.steps.append(Instruction(Op.CAST, [(span, 1, 1)], [cast], [view]))
        return cast

    def _constant(self, tensor: Tensor, dtype: torch.dtype | None) -> View:
        core = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())].to(dtype or tensor.dtype)
        core = core.clone(memory_format=torch.contiguous_format)
        if (key := (core.dtype, core.view(-1).view(torch.uint8).numpy().tobytes())) not in self._constants:
            self._constants[key] = Buffer(core.numel(), core.dtype, core.view(-1))
            self._numbers += core.numel()
        return View(self._constants[key], 0, tuple(tensor.shape), core.expand_as(tensor).stride())

    def _mutate(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], varies: bool) -> Any:
        """An operation in place becomes its plain form and a copy."""
        out: Any = kwargs.get("out", args[0] if name.endswith("_") else None)
        self.failed |= not isinstance(out, Tensor) or (out.numel() > 0 and _address(out) not in self._made)
        if self.failed or not varies:
            return func(*args, **kwargs)
        plain = getattr(torch.ops.aten, name.removesuffix("_"), None) if func.namespace == "aten" else None
        if name in ("copy_", "fill_", "zero_"):
            values: Any = 0 if name == "zero_" else args[1]
        elif plain is not None:
            with self:
                values = plain(*args, **{key: value for key, value in kwargs.items() if key != "out"})
        if plain is None or (name not in ("copy_", "fill_", "zero_") and values.shape != out.shape):
            self.failed = True
            return func(*args, **kwargs)
        if out.numel():
            if not self.varies(out):
                whole = out.as_strided((out.untyped_storage().nbytes() // out.itemsize,), (1,), 0)
                before = self.view(whole, torch.float32 if out.dtype == torch.bool else None)
                if out.numel() < len(whole) or not out.is_contiguous():
                    self._copy(self.fresh(whole), before)
                else:
                    self.fresh(whole)
            self._assign(self.view(out), values)
        return out.copy_(values) if isinstance(values, Tensor) else out.fill_(values)

    def _assign(self, place: View, values: Any) -> None:
        if place.is_bool and isinstance(values, Tensor) and values.dtype != torch.bool:
            with self:
                values = values != 0
        converts = not self.varies(values) or {self.view(values).buffer.dtype, place.buffer.dtype} <= {*_FLOATS}
        self._copy(place, self.view(values, place.buffer.dtype if converts else None))

    def _copy(self, place: View, source: View) -> None:
        loops = loops_over(place.shape, [place, source])
        if loops is not None and source.buffer.dtype == place.buffer.dtype in _FLOATS:
            self.steps.append(Instruction(Op.COPY, loops, [place], [source]))
        else:
            arguments: Any = (replace(place, is_bool=False), source), {}
            self.steps.append(Call(torch.ops.aten.copy_.default, arguments, [place], [source], True, None))

    def _record(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        operands = [each for each in tensors_in((args, kwargs)) if self.varies(each)]
        start, made = len(self.steps), tensors_in(result)
        if func.namespace == "aten" and all(each.dtype in (*_FLOATS, torch.bool) for each in operands):
            if name in DECOMPOSITIONS and all(each.numel() for each in tensors_in(args)):
                with self:
                    parts = DECOMPOSITIONS[name](*args, **kwargs)
                if parts is not NotImplemented:
                    return self._laid_out_as(result, parts)
            if self._interpreted(func, name, args, kwargs, result):
                return result
        del self.steps[start:]
        reads: list[View] = []

        def read(tensor: Tensor) -> View:
            reads.append(self.view(tensor))
            return reads[-1]

        args, kwargs = mapped((args, kwargs), Tensor, read)
        writes = [self.fresh(each) if each.numel() else self.view(each) for each in made]
        if direct := len(made) == 1 and not writes[0].is_bool and _with_out(func):
            func, kwargs = direct, kwargs | {"out": writes[0]}
        self.steps.append(Call(func, (args, kwargs), writes, reads, bool(direct), None if made else result))
        return result

    def _laid_out_as(self, result: Any, parts: Any) -> Any:
        """Later views may count on the strides that the operation itself gives."""
        if not isinstance(result, Tensor):
            return tuple(map(self._laid_out_as, result, parts))
        is_new = self.varies(parts) and parts.storage_offset() == 0
        if is_new and (parts.dtype, parts.shape, parts.stride()) == (result.dtype, result.shape, result.stride()):
            return parts
        self._assign(self.fresh(result), parts)
        return result

    def _interpreted(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> bool:
        """Whether instructions have been written for this operation on floats and truth values."""
        if name == "_local_scalar_dense":
            value = self.view(args[0])
            self.steps.append(Instruction(Op.EXPECT, [], [value], [value, self.view(result, value.buffer.dtype)]))
            return True
        if not isinstance(result, Tensor) or result.dtype not in (*_FLOATS, torch.bool):
            return False
        if name in ("clone", "_to_copy"):
            self._assign(self.fresh(result), args[0])
            return True
        if name in _COMPARISONS or name in _LOGIC:
            dtype = torch.result_type(*args)
            dtype = dtype if dtype in _FLOATS else self.view(next(filter(self.varies, args))).buffer.dtype
            operands = args[::-1] if name in ("gt", "ge") else args
            return self._map((_COMPARISONS | _LOGIC)[name], self.fresh(result, dtype), operands)
        if result.dtype == torch.bool:
            return False
        if name in _ARITHMETIC and not kwargs.get("rounding_mode"):
            return self._map(_ARITHMETIC[name], self.fresh(result), args[: 3 if name == "where" else 2])
        if name == "leaky_relu_backward":
            return self._map(Op.GATE, self.fresh(result), [args[1], args[0], args[2]])
        if name in _SPECIAL and result.numel() < _SIMD_SIZE:
            return self._map(_SPECIAL[name], self.fresh(result), args)
        if name in ("sum", "amax"):
            return self._reduce(name, result, *args)
        if name in _GATHERS and not any(map(self.varies, tensors_in(args[1:]))):
            sources = func(_places(args[0].shape, args[0].stride()) + 1, *args[1:], **kwargs) - 1
            self._assign(self.fresh(result), 0)
            return self._scatter(result, _places(result.shape, result.stride()), args[0], sources)
        if name == "index_put" and args[3:] == (True,) and not any(map(self.varies, args[1])):
            targets = torch.ops.aten.index(_places(result.shape, result.stride()), args[1])
            self._assign(self.fresh(result), args[0])
            return self._scatter(result, targets, args[2])
        return False

    def _map(self, op: Op, out: View, operands: Sequence[Any], shape: Sequence[int] | None = None) -> bool:
        reads = [self.view(each, out.buffer.dtype) for each in operands]
        if (loops := loops_over(shape or out.shape, [out, *reads])) is not None:
            self.steps.append(Instruction(op, loops, [out], reads))
        return loops is not None

    def _reduce(self, name: str, result: Tensor, values: Tensor, axes: Sequence[int] | None = None, *_: Any) -> bool:
        reduced = {axis % max(values.ndim, 1) for axis in axes or range(values.ndim)}
        kept = result.view([1 if axis in reduced else length for axis, length in enumerate(values.shape)])
        self._assign(self.fresh(result), 0 if name == "sum" else -math.inf)
        if name == "sum" and result.dtype == torch.float32:
            loops = loops_over(values.shape, [self.view(kept), self.view(values)]) or []
            # Only the innermost loop keeps its total in float64.
            if math.prod(length for length, stride, _ in loops[:-1] if not stride) > _MOST_ROUNDINGS:
                return False
        return self._map(Op.SUM if name == "sum" else Op.HIGHEST, self.view(kept), [values], values.shape)

    def _scatter(self, result: Tensor, targets: Tensor, values: Tensor, sources: Tensor | None = None) -> bool:
        """Adds to places of the result those of the values, but for sources of -1. By default all, in order."""
        source = self.view(values, result.dtype)
        sources = _places(source.shape, source.strides).expand_as(targets) if sources is None else sources
        pairs = self.view(torch.stack([targets, sources], -1)[sources >= 0].int())
        self.steps.append(Instruction(Op.SCATTER, [(pairs.shape[0], 1, 1, 1)], [self.view(result)], [source, pairs]))
        return True


def _places(shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Each element's offset from the first."""
    return torch.arange(_span(shape, strides)).as_strided(shape, strides)


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_plain(tensor: Tensor) -> bool:
    """Dense real numbers on the CPU, in a storage of their own kind."""
    usual = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided
    try:
        return usual and not (tensor.is_complex() or tensor.is_neg()) and (_address(tensor) > 0 or not tensor.numel())
    except (RuntimeError, NotImplementedError):  # vmap's wrappers have no storage
        return False


@cache
def _with_out(func: Any) -> Any:
    """The overload that writes into `out`, unless it might change the size of that."""

    def names(overload: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments]  # noqa: SLF001

    overloads = (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads())
    fitting = (each for each in overloads if names(each) == [*names(func), ("out", "Tensor")])
    return None if torch.Tag.dynamic_output_shape in func.tags or func.namespace != "aten" else next(fitting, None)
