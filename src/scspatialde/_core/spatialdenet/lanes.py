"""Arithmetic in kernels on a cache line of adjacent columns at once.

The compiler vectorises short loops over columns poorly, and keeps their sums in memory. What :func:`load` returns is
one of its own vectors, which stays in registers on any processor, and takes ``+``, ``-``, ``*`` and ``/``.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..compute import in_place, subkernel

LINE_BYTES = 64
#: Columns in a line of doubles.
LANES = LINE_BYTES // 8


class Line(types.Type):
    """Numba's type for a line of floats."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Line({dtype})")


@register_model(Line)
class _LineModel(models.PrimitiveModel):
    def __init__(self, manager: Any, line: Line) -> None:
        element = manager.lookup(line.dtype).get_value_type()
        super().__init__(manager, line, cgutils.ir.VectorType(element, 8 * LINE_BYTES // line.dtype.bitwidth))


def _instruction(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function for kernels by one that takes a context and the types, and returns a signature and code."""
    return cast("Callable[..., Any]", intrinsic(typer))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    assert kind.layout == "C"
    array = context.make_array(kind)(context, builder, arguments[0])
    index = [context.cast(builder, arguments[axis], signature.args[axis], types.intp) for axis in (1, 2)]
    first = cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=context.enable_boundscheck)
    return builder.bitcast(first, context.get_value_type(Line(kind.dtype)).as_pointer())


@_instruction
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Return the line that starts at ``array[row, column]``. The array's rows must be whole lines."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return Line(array.dtype)(array, row, column), generate


@_instruction
def store(_: Any, array: Any, row: Any, column: Any, line: Any) -> Any:
    """Write what :func:`load` reads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.void(array, row, column, Line(array.dtype)), generate


@_instruction
def above(_: Any, line: Any, floor: Any) -> Any:
    """Return ``line`` where it is above ``floor``, and 0 elsewhere."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), arguments[0], arguments[0].type(None))

    return line(line, line), generate


@_instruction
def any_above(_: Any, line: Any, floor: Any) -> Any:
    """Return whether ``line`` is above ``floor`` anywhere."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = cgutils.ir.IntType(arguments[0].type.count)
        return cgutils.is_true(builder, builder.bitcast(builder.fcmp_ordered(">", *arguments), bits))

    return types.boolean(line, line), generate


def _define(operation: Any, instruction: str) -> None:
    """Let a line be the right operand, and a line or a number the left."""

    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda left, right: right if isinstance(right, Line) else None

    @lower_builtin(operation, Line, Line)
    @lower_builtin(operation, types.Float, Line)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (left, right), (kind, line) = arguments, signature.args
        if kind != line:
            number, left = context.cast(builder, left, kind, line.dtype), right
            for lane in range(right.type.count):
                left = builder.insert_element(left, number, cgutils.int32_t(lane))
        return getattr(builder, instruction)(left, right, flags=["contract"])


for _name, _code in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _define(getattr(operator, _name), _code)
    _define(getattr(operator, f"i{_name}"), _code)


@subkernel
def lines(n_rows: int, n_columns: int, dtype: Any) -> np.ndarray:
    """Return zeros that start on a cache line, which makes them up to twice as fast to load."""
    spare = np.zeros(n_rows * n_columns + LINE_BYTES, dtype)
    first = -np.int64(spare.ctypes.data) % LINE_BYTES // spare.itemsize
    return spare[first : first + n_rows * n_columns].reshape(n_rows, n_columns)


@in_place
def add_products(left: np.ndarray, n_rows: int, right: np.ndarray, n_columns: int, total: np.ndarray) -> None:
    """Add ``left.T @ right`` to the leading rows and columns of ``total``, the latter rounded up to whole lines."""
    for first in range(0, n_columns, LINE_BYTES // right.itemsize):
        for inner in range(len(left)):
            line = load(right, inner, first)
            for row in range(n_rows):
                store(total, row, first, load(total, row, first) + left[inner, row] * line)
