"""Every operation of the graph, but for the rows of the table of scalar functions.

A declaration says what the arguments are, what the result is, and which field of `Node` reads the
attribute. `graph.verifier` holds each node to that.
"""

from __future__ import annotations

import enum
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from symgrad.graph.node import Node

DType: TypeAlias = Literal["real", "int", "bool", "tuple"]
REAL: DType = "real"
INT: DType = "int"
BOOL: DType = "bool"
TUPLE: DType = "tuple"

#: Makes a node like the given one from other arguments, simplified.
Constructor: TypeAlias = Callable[["Node", Sequence["Node"]], "Node"]


class Level(enum.Enum):
    """Where an operation may stand."""

    #: In any graph, and so in pickles.
    PROGRAM = enum.auto()
    #: Only in what is on its way to loops.
    LOWERED = enum.auto()
    #: Only inside one pass, or in a graph that is made to be shown.
    PRIVATE = enum.auto()


class Operation(str):
    """What a node does. It is its own name, which is how pickles store it.

    `args` has a word for each argument: "real", "int" or "bool" for a scalar of that dtype,
    "scalar", "index", "value" for a scalar or an array, or "tuple". A star repeats the last one.
    `dtype` is None where it depends on the arguments.
    """

    def __new__(cls, name: str, *_: Any, **__: Any) -> Operation:
        return super().__new__(cls, name)

    def __init__(
        self,
        name: str,
        args: str = "",
        dtype: DType | None = None,
        attr: str | None = None,
        level: Level = Level.PROGRAM,
        holds_data: bool = False,
    ) -> None:
        self.args, self.dtype, self.attr, self.level = args.split(), dtype, attr, level
        #: Whether indices, sizes and constants never decide its value alone.
        self.holds_data = holds_data
        self.checksum = zlib.crc32(name.encode())
        #: None if there is nothing to simplify. It is set beside the operation's constructor.
        self.rebuild: Constructor | None = None


class Op:
    """The operations. Compare them with `is`."""

    #: An int, a bool, or (the hex of a float, its exact SymPy value or None).
    CONST = Operation("const", attr="literal")
    #: An integer that each call binds by name.
    SIZE = Operation("size", "", INT, "named_size")
    #: A variable over `range(extent)`.
    INDEX = Operation("index", "int", INT, "number")
    #: The arguments of these two are the shape.
    INPUT = Operation("input", "*int", attr="identity", holds_data=True)
    DATA = Operation("data", "*int", attr="table", holds_data=True)

    #: A polynomial in its arguments, the atoms.
    POLY = Operation("poly", "*int", INT, "monomials")
    FLOORDIV = Operation("floordiv", "int int", INT)
    #: max(e, 0).
    POS = Operation("pos", "int", INT)
    #: A polynomial that is left unexpanded, as one atom.
    GROUP = Operation("group", "int", INT)
    GE0 = Operation("ge0", "int", BOOL)
    EQ0 = Operation("eq0", "int", BOOL)

    LT = Operation("lt", "real real", BOOL)
    LE = Operation("le", "real real", BOOL)
    EQ = Operation("eq", "real real", BOOL)
    NOT = Operation("not", "bool", BOOL)
    AND = Operation("and", "bool bool *bool", BOOL)
    OR = Operation("or", "bool bool *bool", BOOL)
    TO_REAL = Operation("to_real", "int", REAL)
    TO_INT = Operation("to_int", "real", INT)

    ADD = Operation("add", "real real", REAL)
    MUL = Operation("mul", "real real", REAL)
    DIV = Operation("div", "real real", REAL)
    NEG = Operation("neg", "real", REAL)
    POWI = Operation("powi", "real", REAL, "exponent")

    #: (condition, if true, if false). The other side has no effect at all.
    SELECT = Operation("select", "bool scalar scalar")
    #: (position, *items).
    CHOOSE = Operation("choose", "int *scalar")
    #: (array, *position).
    READ = Operation("read", "value *int", holds_data=True)
    #: (body, *the indices that it binds).
    REDUCE = Operation("reduce", "scalar *index", attr="kind", holds_data=True)
    #: (body, *shape). It binds all the indices of its body.
    BUILD = Operation("build", "scalar *int", attr="is_partial")

    #: The value, under a label that the user can refer to.
    NAME = Operation("name", "value", attr="label", holds_data=True)
    #: The value, with zero derivative.
    STOP = Operation("stop", "real", REAL)
    #: (value, continued, verdict, source, refused): a loop's result, with the derivatives of
    #: `continued` if the verdict is positive. Those by anything in the source are NaN if it is
    #: negative, and fail where they are refused.
    LIMIT = Operation("limit", "real real real real bool", REAL)
    #: (value, source): a loop's result, which refuses to have derivatives.
    BISECTED = Operation("bisected", "real real", REAL)
    #: (condition, value). A call fails if it uses the value where the condition is false.
    REQUIRE = Operation("require", "bool scalar", attr="diagnostic", holds_data=True)

    #: (length, *carries, *xs, *constants).
    SCAN = Operation("scan", "int *value", TUPLE, "step")
    #: (*batch shape, *operands).
    CALL = Operation("call", "*value", TUPLE, "site")
    #: One result of a scan or a call.
    RESULT = Operation("result", "tuple", attr="number", holds_data=True)

    #: (address, guard).
    LOAD = Operation("load", "int bool", None, "buffer", Level.LOWERED, holds_data=True)
    #: The minimum, maximum and quotient in the bounds of loops, where nothing is negative.
    LEAST = Operation("least", "int int", INT, level=Level.LOWERED)
    MOST = Operation("most", "int int", INT, level=Level.LOWERED)
    QUOTIENT = Operation("quotient", "int int", INT, level=Level.LOWERED)
    #: a > b and a >= b, for integers whose difference may not fit.
    ABOVE = Operation("above", "int int", BOOL, level=Level.LOWERED)
    NOT_BELOW = Operation("not_below", "int int", BOOL, level=Level.LOWERED)
    #: The number of threads, and the words in which one of them spills a long formula.
    WORKERS = Operation("workers", "", INT, level=Level.LOWERED)
    SPILLED = Operation("spilled", "", INT, level=Level.LOWERED)
    #: A condition whose branch is skipped unless some lane meets it.
    RARE = Operation("rare", "bool", BOOL, level=Level.LOWERED)
    #: (condition, fast, *arguments): `fast`, or where the condition holds the C library's result.
    COLD = Operation("cold", "bool real *real", REAL, "libm", Level.LOWERED)
    BITS = Operation("bits", "real", INT, level=Level.LOWERED)
    FROM_BITS = Operation("from_bits", "int", REAL, level=Level.LOWERED)
    BIT_AND = Operation("bit_and", "int int", INT, level=Level.LOWERED)
    BIT_OR = Operation("bit_or", "int int", INT, level=Level.LOWERED)
    BIT_XOR = Operation("bit_xor", "int int", INT, level=Level.LOWERED)
    SHIFT_LEFT = Operation("shift_left", "int", INT, "number", Level.LOWERED)
    SHIFT_RIGHT = Operation("shift_right", "int", INT, "number", Level.LOWERED)

    #: (as written, its value on one side, a, b), for a kink where a == b: see `stable.kinks`.
    SIDED = Operation("sided", "scalar scalar real real", level=Level.PRIVATE)
    #: (formula, *variables): infinite where one of its slopes is.
    STEEPNESS = Operation("steepness", "real *real", REAL, level=Level.PRIVATE)
    #: (value, variable), left for SymPy or mpmath to take.
    DERIVATIVE = Operation("derivative", "real real", REAL, level=Level.PRIVATE)
    #: (body, index, first, last): a reduction between bounds.
    SPAN = Operation("span", "scalar index int int", None, "kind", Level.PRIVATE)
    #: An index modulo a length, which is how a negative one wraps.
    WRAP = Operation("wrap", "int int", INT, level=Level.PRIVATE)
    #: (time, *position): an entry of the named solution of a differential equation.
    AT = Operation("at", "real *int", REAL, "label", Level.PRIVATE, holds_data=True)
    #: (integrand, variable, a, b), and (residual, unknown): the value of the unknown at a root.
    INTEGRAL = Operation("integral", "real real real real", REAL, level=Level.PRIVATE)
    ROOT = Operation("root", "real real", REAL, level=Level.PRIVATE)
    #: A routine on scalars, with (routine, shapes); and its entry (result, place).
    OPAQUE = Operation("opaque", "*scalar", TUPLE, "pair", Level.PRIVATE)
    OUTCOME = Operation("outcome", "tuple", None, "pair", Level.PRIVATE)


BY_NAME: dict[str, Operation] = {op: op for op in vars(Op).values() if isinstance(op, Operation)}
