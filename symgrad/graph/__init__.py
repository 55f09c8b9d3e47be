"""The graph in index notation that every other part reads or makes. `ops` has its operations."""

from symgrad.graph.arrays import (
    NUMPY_DTYPES,
    Table,
    array_over,
    as_shape,
    axes,
    build,
    by_number,
    data,
    element,
    flat_position,
    fresh,
    identity,
    in_range,
    is_zeros,
    numpy_dtype,
    peek,
    read,
    reduce,
    stack,
    stored,
    substitute,
    substitute_all,
    tabulate,
    unravelled,
    variable,
)
from symgrad.graph.batching import batch
from symgrad.graph.chains import (
    ARITHMETIC,
    PRODUCT_OPS,
    Sum,
    as_product,
    as_sum,
    divisor_of,
    powers,
)
from symgrad.graph.integers import (
    FALSE,
    TRUE,
    affine,
    divide,
    eq0,
    extent,
    fixed,
    floordiv,
    from_terms,
    index,
    integer,
    mod,
    nonnegative,
    offset,
    pos,
    size,
    terms,
    volume,
)
from symgrad.graph.logic import all_of, any_of, boolean, conjuncts, negate
from symgrad.graph.node import Node, Operand, Shape, dependents, intern, rebuild, walk
from symgrad.graph.opaque import (
    Site,
    Step,
    call,
    placeholder,
    result_types,
    results,
    scan,
    scan_of,
    sizes_in,
    walk_steps,
)
from symgrad.graph.ops import BOOL, INT, REAL, TUPLE, DType, Level, Op, Operation
from symgrad.graph.overflow import FARTHEST_SIZE, as_atom, imax, imin, may_overflow, sides
from symgrad.graph.printing import brief, listing, node_text, shape_text
from symgrad.graph.program import (
    Check,
    Diagnostic,
    Program,
    atomic_index,
    checked_read,
    require,
    wrapped,
)
from symgrad.graph.rebuilding import in_step, replace, rewrite, transform
from symgrad.graph.routine import Routine, Type
from symgrad.graph.scalar import (
    ONE,
    ZERO,
    add,
    add_all,
    choose,
    constant,
    convert,
    div,
    equal,
    is_value,
    isnan,
    less,
    less_equal,
    mul,
    name,
    neg,
    powi,
    promote,
    real,
    select,
    stop,
    sub,
    to_bool,
    to_int,
    to_real,
    zero,
)
from symgrad.graph.verifier import verify
