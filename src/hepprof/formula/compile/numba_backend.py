"""All that needs numba itself, which is imported only to compile, or for a `kernel`."""

import functools
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    lower_builtin,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from hepprof.formula.compile import cache, intrinsics
from hepprof.formula.compile.packing import Field, fields_of
from hepprof.garbage import collection_paused

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, "no_cfunc_wrapper": True}
_WORD = ir.IntType(64)
_POINTER = _WORD.as_pointer()


@functools.cache
def _register(function: Callable[..., Any]) -> None:
    register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function)


def _compiler(function: Callable[..., Any], **options: Any) -> CPUDispatcher:
    for known in list(intrinsics.helpers):
        _register(known)
    return numba.njit(**_OPTIONS, **options)(function)


def translated(function: Callable[[int, int], float]) -> Any:
    """An LLVM module, not optimised, whose only public function is `entry`."""
    compiler, signature = _compiler(function, _nrt=False, no_cpython_wrapper=True), types.float64(*[types.int64] * 2)
    with global_compiler_lock, collection_paused(), _only_linking():
        compiler.compile(signature)
    result = compiler.overloads[signature.args]
    module = result.library._final_module.clone()
    for defined in (*module.functions, *module.global_variables):
        if defined.name == result.fndesc.llvm_func_name:
            defined.name = "entry"
        elif not defined.is_declaration:
            defined.linkage = "internal"
    return module


class _Linked(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@contextmanager
def _only_linking() -> Iterator[None]:
    """numba would optimise each helper for this processor and load it, and then again within each of its callers."""
    cpu_target.target_context.refresh()  # its own run-time library must be loaded
    codegen = cpu_target.target_context.codegen()
    codegen._library_class, codegen.set_env = _Linked, lambda name, environment: None
    try:
        yield
    finally:
        del codegen._library_class, codegen.set_env


def dispatcher(function: Callable[..., Any], source: str, announce: Callable[[], None]) -> CPUDispatcher:
    """A numba function that keeps each of its signatures in our cache."""
    compiler = _compiler(function, nogil=True)
    compiler._cache = _KernelCache(compiler, f"{numba.__version__} {source}", announce)
    return compiler


class _KernelCache:
    def __init__(self, compiler: CPUDispatcher, source: str, announce: Callable[[], None]) -> None:
        self._compiler, self._source, self._announce = compiler, source, announce

    def load_overload(self, signature: Any, context: Any) -> CompileResult:
        fresh = []

        def make() -> bytes:
            self._announce()
            fresh.append(self._compiler._compiler.compile(tuple(signature), None))
            return bytes(serialize.dumps(fresh[0]._reduce()))

        context.refresh()
        stored = cache.cached(f"{self._source} {[_spelled(kind) for kind in signature]}", make)
        return fresh[0] if fresh else CompileResult._rebuild(context, *pickle.loads(stored))


def _spelled(kind: Any) -> str:
    names = getattr(kind, "fields", "") if isinstance(kind, types.BaseNamedTuple) else ""
    return f"{kind} {names}"


def _type(field: Field) -> Any:
    element = numba.from_dtype(field.dtype)
    return types.Array(element, field.axes, "C") if field.axes else element


def _array(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    array, size = context.make_array(kind)(context, builder), context.get_abi_sizeof(context.get_data_type(kind.dtype))
    strides = [_WORD(size)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


class _Unpacked(types.Type):  # type: ignore[misc]
    """The address of a packed named tuple. Each field is read where it is used, which compiles far sooner."""

    def __init__(self, kind: Any) -> None:
        self.kind, self.fields, place = kind, {}, 0
        for name, field in zip(kind._fields, fields_of(kind), strict=True):
            self.fields[name], place = (place, _type(field)), place + 1 + field.axes
        super().__init__(kind.__name__)

    @property
    def key(self) -> Any:
        return self.kind


register_model(_Unpacked)(lambda manager, kind: models.PrimitiveModel(manager, kind, _WORD))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Unpacked

    def generic_resolve(self, unpacked: _Unpacked, name: str) -> Any:
        return unpacked.fields.get(name, (0, None))[1]


@lower_getattr_generic(_Unpacked)  # type: ignore[untyped-decorator]
def _field(context: Any, builder: Any, unpacked: _Unpacked, address: Any, name: str) -> Any:
    (place, kind), start = unpacked.fields[name], builder.inttoptr(address, _POINTER)
    words = [builder.load(builder.gep(start, [_WORD(place + k)])) for k in range(1 + getattr(kind, "ndim", 0))]
    for word in words:  # so that loops need not read it again
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    if isinstance(kind, types.Array):
        return _array(context, builder, kind, words[0], words[1:])
    return builder.bitcast(words[0], context.get_value_type(kind))


@type_callable(intrinsics.unpack)  # type: ignore[untyped-decorator]
def _type_unpack(context: Any) -> Any:
    return lambda address, kind: _Unpacked(kind.instance_class)


@lower_builtin(intrinsics.unpack, types.int64, types.NamedTupleClass)  # type: ignore[untyped-decorator]
def _unpack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    # Opaque, so that no read of a field moves above the code that has written the words.
    return builder.asm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0,~{memory}", [arguments[0]], side_effect=True)


@type_callable(intrinsics.array_at)  # type: ignore[untyped-decorator]
def _type_array_at(context: Any) -> Any:
    return lambda address, shape, dtype: types.Array(dtype.dtype, len(shape), "C")


@lower_builtin(intrinsics.array_at, types.Integer, types.BaseTuple, types.Any)  # type: ignore[untyped-decorator]
def _array_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    lengths = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    shape = [context.cast(builder, length, kind, types.int64) for length, kind in lengths]
    return _array(context, builder, signature.return_type, arguments[0], shape)


@type_callable(intrinsics.stack_space)  # type: ignore[untyped-decorator]
def _type_stack_space(context: Any) -> Any:
    return lambda count: types.int64


@lower_builtin(intrinsics.stack_space, types.Integer)  # type: ignore[untyped-decorator]
def _stack_space(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ptrtoint(builder.alloca(_WORD, arguments[0]), _WORD)


@type_callable(intrinsics.call_entry)  # type: ignore[untyped-decorator]
def _type_call_entry(context: Any) -> Any:
    return lambda address, tables, argument: types.float64


@lower_builtin(intrinsics.call_entry, types.Integer, types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _call_entry(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, tables, argument = arguments
    if isinstance(given := signature.args[2], types.BaseNamedTuple):
        words = []
        for value, kind, field in zip(
            cgutils.unpack_tuple(builder, argument), given, fields_of(given.instance_class), strict=True
        ):
            value = context.cast(builder, value, kind, _type(field))
            if field.axes:
                array = context.make_array(_type(field))(context, builder, value)
                words += [builder.ptrtoint(array.data, _WORD), *cgutils.unpack_tuple(builder, array.shape)]
            else:
                words.append(builder.bitcast(value, _WORD))
        argument = builder.ptrtoint(cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words)), _WORD)
    result, exception = (cgutils.alloca_once(builder, kind) for kind in (ir.DoubleType(), _WORD))
    kind = ir.FunctionType(ir.IntType(32), [result.type, exception.type, _WORD, _WORD])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [result, exception, tables, argument])
    return builder.load(result)


@type_callable(intrinsics.call_loop)  # type: ignore[untyped-decorator]
def _type_call_loop(context: Any) -> Any:
    return lambda address, scalars, columns, rows, first, out: types.none


@lower_builtin(intrinsics.call_loop, *[types.Integer] * 6)  # type: ignore[untyped-decorator]
def _call_loop(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(ir.VoidType(), [_POINTER, _POINTER, _WORD, _WORD, _POINTER])
    scalars, columns, out = (builder.inttoptr(arguments[index], _POINTER) for index in (1, 2, 5))
    builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [scalars, columns, *arguments[3:5], out])
    return context.get_dummy_value()


@type_callable(intrinsics.call_fortran)  # type: ignore[untyped-decorator]
def _type_call_fortran(context: Any) -> Any:
    return lambda address, arguments: types.none


@lower_builtin(intrinsics.call_fortran, types.Integer, types.BaseTuple)  # type: ignore[untyped-decorator]
def _call_fortran(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointers = []
    for value, kind in zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True):
        if isinstance(kind, types.Array):
            pointers.append(context.make_array(kind)(context, builder, value).data)
        else:
            number = context.cast(builder, value, kind, types.int32) if isinstance(kind, types.Integer) else value
            pointers.append(cgutils.alloca_once_value(builder, number))
    routine = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
    builder.call(builder.inttoptr(arguments[0], routine.as_pointer()), pointers)
    return context.get_dummy_value()
