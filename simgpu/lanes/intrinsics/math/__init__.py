"""The built-ins of OpenCL C that touch neither memory nor other lanes, on NumPy arrays.

A scalar is a NumPy array or NumPy scalar of the C type's dtype; the shapes in one call need only
broadcast, and so does the result's. A vector is a tuple of its components, three for a 3-vector.
No function changes its input. Call them inside `np.errstate(all="ignore")`.

`lookup` gives the `Builtin` for a call once, when a kernel is compiled. Nothing here has state.
"""

from __future__ import annotations

from collections.abc import Sequence

from simgpu.clc.types import Scalar, Type, Vector, element_of, width_of
from simgpu.lanes.intrinsics.math import conversions, floats, geometric, integers, relational
from simgpu.lanes.intrinsics.math.entry import Builtin, CallTypes, NumberType

__all__ = ["Builtin", "NumberType", "lookup", "operand_of"]

# `min`, `max`, `clamp` and `dot` are in two tables, and the first argument decides.
_FOR_FLOATS = integers.TABLE | floats.TABLE | geometric.TABLE | relational.TABLE
_FOR_INTEGERS = _FOR_FLOATS | integers.TABLE


def operand_of(type: Type) -> NumberType:
    """Describe a scalar or a vector type."""
    return NumberType(element_of(type).dtype, width_of(type))


def lookup(name: str, arg_types: Sequence[Type], result_type: Type) -> Builtin | None:
    """Return the overload for a call that the front end has checked; None if it is not pure.

    `arg_types` has every C argument, a result pointer (`fract`, `sincos` ...) included.
    """
    if name not in _FOR_FLOATS and not name.startswith(("convert_", "as_")):
        return None
    args = tuple(operand_of(type) for type in arg_types if isinstance(type, Scalar | Vector))
    overload = CallTypes(args, operand_of(result_type))
    if name.startswith("convert_"):
        return conversions.conversion(name, overload)
    if name.startswith("as_"):
        return conversions.reinterpretation(overload)
    entry = (_FOR_FLOATS if args[0].dtype.kind == "f" else _FOR_INTEGERS)[name]
    return entry if isinstance(entry, Builtin) else entry(overload)
