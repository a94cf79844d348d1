"""Compiles small vector kernels for this processor at run time, through LLVM.

A kernel is a Python function that is run once, on symbolic arguments, and what it does to them is
recorded. Python's own numbers, loops and conditions are therefore fixed when it is compiled, and
`loop` is the only control flow that is left. llvmlite's wheel holds LLVM, so no compiler is needed.

Nothing is reordered or approximated behind a kernel's back: its floating-point operations happen
as written, on every processor and with any number of threads.
"""

import ctypes
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from llvmlite import binding, ir
from torch import Tensor

FLOAT, INT8, INT16, INT32, INT64 = ir.FloatType(), *map(ir.IntType, (8, 16, 32, 64))
_POINTER = ir.PointerType()

_tracing = threading.Lock()
_builder: Any = None
"""Where operations are recorded, while `_tracing` is held."""


class Value:
    """A scalar or a vector. Beside a vector, a scalar or a Python number stands for every lane."""

    def __init__(self, node: Any) -> None:
        self.node = node
        is_vector = isinstance(node.type, ir.VectorType)
        self.lanes: int = node.type.count if is_vector else 1
        self.element = node.type.element if is_vector else node.type

    def __add__(self, other: "Operand") -> "Value":
        return self._binary("add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._binary("sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self._binary("mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._binary("div", other)

    def __floordiv__(self, other: "Operand") -> "Value":
        return self._binary("udiv", other)

    def __mod__(self, other: "Operand") -> "Value":
        return self._binary("urem", other)

    def __getitem__(self, lanes: Sequence[int]) -> "Value":
        """Returns a vector of these lanes, or a scalar if there is only one."""
        if len(lanes) == 1:
            return Value(_builder.extract_element(self.node, INT32(lanes[0])))
        order = ir.Constant(ir.VectorType(INT32, len(lanes)), [INT32(lane) for lane in lanes])
        return Value(_builder.shuffle_vector(self.node, self.node, order))

    def repeated(self, lanes: int) -> "Value":
        """Returns a vector with this scalar in every lane."""
        one = ir.Constant(ir.VectorType(self.element, 1), ir.Undefined)
        return Value(_builder.insert_element(one, self.node, INT32(0)))[[0] * lanes]

    def max(self, other: "Operand") -> "Value":
        return self._select(">", other)

    def min(self, other: "Operand") -> "Value":
        return self._select("<", other)

    def reduce(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combines the halves of a vector until a scalar is left. The lanes are a power of two."""
        if (half := self.lanes // 2) == 0:
            return self
        return combine(self[range(half)], self[range(half, 2 * half)]).reduce(combine)

    def to(self, element: Any) -> "Value":
        """Converts each lane. Integers are signed, and a float is cut towards zero."""
        if FLOAT in (element, self.element):
            convert = _builder.sitofp if element == FLOAT else _builder.fptosi
        else:
            convert = _builder.sext if element.width > self.element.width else _builder.trunc
        return Value(convert(self.node, _type(element, self.lanes)))

    def view(self, element: Any) -> "Value":
        """Reads the same bits as lanes of another type."""
        lanes = self.lanes * _bits(self.element) // _bits(element)
        return Value(_builder.bitcast(self.node, _type(element, lanes)))

    def _binary(self, name: str, other: "Operand") -> "Value":
        operation = getattr(_builder, f"f{name}" if self.element == FLOAT else name)
        return Value(operation(*(each.node for each in _alike(self, other))))

    def _select(self, comparison: str, other: "Operand") -> "Value":
        """Returns `other` where the comparison holds for it. A NaN in `self` stays."""
        own, given = (each.node for each in _alike(self, other))
        compare = _builder.fcmp_ordered if self.element == FLOAT else _builder.icmp_signed
        return Value(_builder.select(compare(comparison, given, own), given, own))


Operand = Value | float


def constant(number: float | Sequence[float], lanes: int = 1, element: Any = FLOAT) -> Value:
    numbers = number if isinstance(number, Sequence) else [number] * lanes
    nodes = [element(float(each) if element == FLOAT else each) for each in numbers]
    return Value(nodes[0] if len(nodes) == 1 else _type(element, len(nodes))(nodes))


def fma(first: Value, second: Operand, added: Operand) -> Value:
    """Returns `first * second + added`, rounded once."""
    return elementwise("fma", *_alike(first, second, added))


def elementwise(name: str, *arguments: Value) -> Value:
    """Calls one of LLVM's functions on floats, such as `sqrt` or `fabs`."""
    lanes = arguments[0].lanes
    return intrinsic(f"{name}.{f'v{lanes}' if lanes > 1 else ''}f32", FLOAT, lanes, *arguments)


def intrinsic(name: str, element: Any, lanes: int, *arguments: Value) -> Value:
    """Calls `llvm.NAME`, whose result has these lanes."""
    return Value(_call(f"llvm.{name}", _type(element, lanes), [each.node for each in arguments]))


class Pointer:
    """An address in a contiguous tensor. Nothing checks its bounds."""

    element: ClassVar[Any]
    dtype: ClassVar[torch.dtype]

    def __init__(self, node: Any) -> None:
        self.node = node

    def __add__(self, offset: Value | int) -> "Pointer":
        place = offset.node if isinstance(offset, Value) else INT64(offset)
        return type(self)(_builder.gep(self.node, [place], source_etype=self.element))

    def load(self, lanes: int = 1) -> Value:
        return Value(_builder.load(self.node, typ=_type(self.element, lanes), align=1))

    def store(self, value: Value) -> None:
        _builder.store(value.node, self.node, align=1)

    def prefetch(self) -> None:
        """Asks for this address to be read into the cache. It may be out of bounds."""
        _call("llvm.prefetch.p0", ir.VoidType(), [self.node, INT32(0), INT32(2), INT32(1)])


class Floats(Pointer):
    element, dtype = FLOAT, torch.float32


class Bytes(Pointer):
    element, dtype = INT8, torch.int8


class Ints(Pointer):
    element, dtype = INT32, torch.int32


class Longs(Pointer):
    element, dtype = INT64, torch.int64


def scratch(count: int) -> Floats:
    """Returns room for floats on the stack."""
    return Floats(_allocate(ir.ArrayType(FLOAT, count)))


class Variable:
    """A value that changes within a `loop`. LLVM keeps it in registers."""

    def __init__(self, first: Value) -> None:
        self._type, self._slot = first.node.type, _allocate(first.node.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(_builder.load(self._slot, typ=self._type))

    @value.setter
    def value(self, value: Value) -> None:
        _builder.store(value.node, self._slot)


def loop(start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    """Records the body of a `for` as a loop over `range(start, stop, step)`."""
    _, first, end = _alike(constant(0, element=INT64), start, stop)
    index = Variable(first)
    test, body, after = (_builder.append_basic_block() for _ in range(3))
    _builder.branch(test)
    _builder.position_at_end(test)
    _builder.cbranch(_builder.icmp_signed("<", index.value.node, end.node), body, after)
    _builder.position_at_end(body)
    yield index.value
    index.value += step
    _builder.branch(test)
    _builder.position_at_end(after)


class Kernel:
    """A compiled `body(job, *arguments)`. A call runs it for each job, on torch's own threads.

    An argument that is annotated as a `Pointer` is given as a tensor, and any other as an int.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._dtypes = [None if kind is Value else kind.dtype for kind in _kinds(body)]
        with _tracing:
            self._code = _compile(trace(body))
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(self._dtypes) + 2))
        self._function = signature(self._code.get_function_address("launch"))

    def __call__(self, jobs: int, *arguments: Any) -> None:
        words = [
            each if dtype is None else _address(each, dtype)
            for each, dtype in zip(arguments, self._dtypes, strict=True)
        ]
        self._function(torch.get_num_threads() if jobs > 1 else 1, jobs, *words)


def _kinds(body: Callable[..., None]) -> list[Any]:
    return [each.annotation for each in inspect.signature(body).parameters.values()][1:]


def _address(tensor: Tensor, dtype: torch.dtype) -> int:
    if not (tensor.dtype is dtype and tensor.is_cpu and tensor.is_contiguous()):
        raise TypeError(f"a kernel needs a contiguous tensor of {dtype} on the CPU")
    return tensor.data_ptr()


def is_supported() -> bool:
    """Says whether this processor and this system can run the kernels."""
    has = torch.cpu.get_capabilities()
    if not (has.get("avx2") and has.get("fma3") and _parallel_entry()):
        return False
    try:
        # SELinux or systemd may forbid it. LLVM ignores that, and the first call would then crash.
        binding.check_jit_execution()
    except OSError:
        return False
    return True


def _parallel_entry() -> int | None:
    """Returns the address of the OpenMP function that runs work on torch's threads, if any."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def trace(body: Callable[..., None]) -> Any:
    """Builds `launch(threads, jobs, *arguments)`, whose threads take jobs from one counter."""
    global _builder
    module, void, kinds = ir.Module(), ir.VoidType(), _kinds(body)
    worker = ir.Function(module, ir.FunctionType(void, [_POINTER]), "worker")
    _builder = ir.IRBuilder(worker.append_basic_block())
    shared = Longs(worker.args[0])  # The next job, the number of jobs, and the arguments.
    jobs, *words = ((shared + n).load() for n in range(1, len(kinds) + 2))
    arguments = [
        word if kind is Value else kind(_builder.inttoptr(word.node, _POINTER))
        for word, kind in zip(words, kinds, strict=True)
    ]
    for _ in loop(0, jobs):
        job = _builder.atomic_rmw("add", shared.node, INT64(1), "monotonic")
        with _builder.if_then(_builder.icmp_signed(">=", job, jobs.node)):
            _builder.ret_void()
        body(Value(job), *arguments)
    _builder.ret_void()

    launch = ir.Function(module, ir.FunctionType(void, [INT64] * (len(kinds) + 2)), "launch")
    _builder = ir.IRBuilder(launch.append_basic_block())
    shared = Longs(_allocate(ir.ArrayType(INT64, len(launch.args))))
    for n, word in enumerate([INT64(0), *launch.args[1:]]):
        (shared + n).store(Value(word))
    threads = _builder.trunc(launch.args[0], INT32)
    _call("GOMP_parallel", void, [worker, shared.node, threads, INT32(0)])
    _builder.ret_void()
    return module


def _compile(module: Any) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.add_symbol("GOMP_parallel", _parallel_entry())
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=3
    )
    code = binding.create_mcjit_compiler(optimise(module, machine), machine)
    code.finalize_object()
    return code


def optimise(module: Any, machine: Any) -> Any:
    """Puts a kernel's variables in registers. It is vectorised and unrolled by hand already."""
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return parsed


def _call(name: str, result: Any, nodes: list[Any]) -> Any:
    module = _builder.module
    signature = ir.FunctionType(result, [node.type for node in nodes])
    return _builder.call(module.globals.get(name) or ir.Function(module, signature, name), nodes)


def _allocate(kind: Any) -> Any:
    """Reserves room in the function's first block, so that a loop does not grow the stack."""
    with _builder.goto_entry_block():
        slot = _builder.alloca(kind)
    slot.type, slot.align = _POINTER, 64
    return slot


def _alike(first: Value, *others: Operand) -> list[Value]:
    values = [
        first,
        *(x if isinstance(x, Value) else constant(x, 1, first.element) for x in others),
    ]
    lanes = max(value.lanes for value in values)
    return [value if value.lanes == lanes else value.repeated(lanes) for value in values]


def _type(element: Any, lanes: int) -> Any:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _bits(element: Any) -> int:
    return 32 if element == FLOAT else int(element.width)
