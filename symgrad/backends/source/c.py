"""C99."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from symgrad import graph as g
from symgrad.backends.source.c_helpers import HELPERS
from symgrad.backends.source.c_routines import TYPES, in_c
from symgrad.backends.source.dialect import WORD, Binds, Dialect, Names, Snippet
from symgrad.backends.source.formulas import Expressions
from symgrad.backends.source.serial import LIBRARY, SerialLoops
from symgrad.backends.source.statements import body_lines, careful_if
from symgrad.graph import Node, Op
from symgrad.graph.routine import RoutineSource
from symgrad.lower.loops import Schedule
from symgrad.rewrite.careful import Doubts

#: The outcomes of a call in the order of their values: the end of each macro, and a meaning.
STATUSES = {
    "done": ("SUCCESS", "the results are written"),
    "shape": ("BAD_SIZE", "a size is negative, or does not fit the formula"),
    "index": ("BAD_INDEX", "an index is out of range"),
    "memory": ("NO_MEMORY", "malloc failed"),
    "range": ("OUT_OF_RANGE", "a number is near the ends of the range of floats"),
}
#: The elements that one work array, and all of them together, may take on the stack.
_LARGEST_ON_STACK, _STACK = 256, 4096
#: Up to here, a work array of a fixed size may be given storage at compile time.
_LARGEST_FIXED = 1 << 27

_CALLED = f"""exp expm1 log log1p sin cos tan atan atan2 pow erf erfc lgamma tgamma sqrt floor
ceil trunc rint copysign fmod isnan isfinite {" ".join(sorted(LIBRARY))}"""
#: Keywords of C and of C++, which may read the header; macros; and what the kernel itself uses.
_RESERVED = f"""{_CALLED}
fabs free status done auto break case char const continue default do double else enum extern float
for goto if inline int long register restrict return short signed sizeof static struct switch
typedef union unsigned void volatile while asm typeof bool true false alignas alignof and and_eq
bitand bitor catch class compl concept const_cast consteval constexpr constinit decltype delete
dynamic_cast explicit export friend mutable namespace new noexcept not not_eq nullptr operator or
or_eq private protected public reinterpret_cast requires static_assert static_cast template this
thread_local throw try typeid typename using virtual xor xor_eq linux unix i386 errno
math_errhandling complex imaginary I stdin stdout stderr NULL NAN INFINITY EOF HUGE MAXFLOAT
DOMAIN SING OVERFLOW UNDERFLOW TLOSS PLOSS WNOHANG WUNTRACED WSTOPPED WEXITED WCONTINUED WNOWAIT
NFDBITS WORK_STORAGE
""".split()
_MACROS = re.compile(
    r"M_(E|PI(_[24])?|LN(2|10)|LOG(2|10)E|SQRT(1_)?2|[12]_(SQRT)?PI)|\w+_(MAX|MIN|ENDIAN|ORDER)"
    r"|(u?int\w*|size|wchar|float|double)_t"
)
#: What a function of the C library is called, and so an exported one cannot be.
_LIBRARY = re.compile(
    r"(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p|b)?|ilogb|pow|sqrt|cbrt|hypot|erfc?|[lt]?gamma"
    r"|[jy][01n]|floor|ceil|trunc|l*round|l*rint|nearbyint|f(abs|mod|ma|max|min|dim|rexp)|ldexp|modf"
    r"|remainder|remquo|copysign|nan|next(after|toward)|scalb(l?n)?|drem|significand|finite|sincos"
    r"|signbit|fpclassify|is(finite|inf|nan|normal)|conj|c(abs|arg|real|imag|exp|log|pow|sqrt|sin|cos))[fl]?"
    r"|l*(abs|div)|(m|c|re)alloc|alloca|s?rand(om)?|exit|abort|system|qsort|bsearch|getenv|ato[fil]"
    r"|main|r?index|time|clock|signal|select|read|write|open|close|puts|s?n?f?printf|mem(cpy|set|move|cmp)"
    r"|str(len|cpy|cmp|cat|to[dfl])"
)


def _spelled(name: str) -> str:
    """In ASCII, with Greek letters by their names."""
    parts = []
    for letter in unicodedata.normalize("NFKD", name):
        words = unicodedata.name(letter, "").split()
        if words[:1] == ["GREEK"] and letter.isalpha():
            word = words[-1].lower().replace("lamda", "lambda")
            parts.append(word.title() if letter.isupper() else word)
        elif not unicodedata.combining(letter):
            parts.append(letter if letter.isascii() and letter.isalnum() else "_")
    text = re.sub("_+", "_", "".join(parts)).strip("_")
    is_safe = text[:1].isalpha() and not re.match(r"(sg|FP|HUGE|MATH|EXIT|FD)_", f"{text}_")
    return text if is_safe else f"v{text}"


def commented(text: str) -> str:
    """Text that stays inside a comment, on one line."""
    plain = "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)


class C(Dialect):
    language = "C"
    prefix = "sg_"
    most_loops = 127
    common_helpers = HELPERS
    functions: ClassVar[Mapping[str, str]] = {name: name for name in _CALLED.split()} | {
        "abs": "fabs"
    }
    words: ClassVar[Mapping[str, str]] = {
        **{"and": "&&", "or": "||", "not": "!", "true": "true", "false": "false"},
        **{"inf": "INFINITY", "nan": "NAN", "//": "/", "end": ";", "close": "}"},
    }

    def __init__(self, function: str) -> None:
        super().__init__()
        #: The macro for each outcome of a call.
        self.statuses = {kind: f"{function.upper()}_{word}" for kind, (word, _) in STATUSES.items()}
        self.guard = f"{function.upper()}_H_INCLUDED"
        #: Whether there is memory to free before returning.
        self.cleans_up = False

    def names(self) -> Names:
        reserved = {*_RESERVED, *self.statuses.values(), self.guard}
        return Names(_spelled, lambda name: name in reserved or bool(_MACROS.fullmatch(name)))

    def is_in_library(self, name: str) -> bool:
        return bool(_LIBRARY.fullmatch(name))

    def literal(self, value: Any) -> Snippet:
        is_lowest = type(value) is int and value == -(2**63)
        return Snippet("INT64_MIN") if is_lowest else super().literal(value)

    def routine(self, source: RoutineSource, dtypes: list[g.DType], operands: int) -> str | None:
        if source.c or not source.python:
            return source.c
        try:
            return in_c(self, source.python, dtypes, len(source.integers), operands)
        except NotImplementedError:
            return None

    def unsigned(self, factors: Sequence[str]) -> str:
        return "(uint64_t)" + "*".join(factors)

    def signed(self, total: Snippet) -> Snippet:
        return Snippet(f"(int64_t)({total})", Binds.SIGN)

    def define(self, dtype: g.DType, name: str, value: Any) -> str:
        return f"{TYPES[dtype]} {name} = {value};"

    def add_carefully(self, total: str, lost: str, term: str) -> str:
        return f"{self.call('add', f'&{total}', f'&{lost}', term)};"

    def loop(self, index: str, start: Snippet, stop: Snippet, step: Snippet) -> str:
        advance = f"{index}++" if step.text == "1" else f"{index} += {step}"
        test = f"{index} {'>' if step.text == '-1' else '<'} {stop.within(Binds.SUM)}"
        return f"for (int64_t {index} = {start}; {test}; {advance}) {{"

    def allocate(self, name: str, dtype: g.DType, shape: Sequence[Snippet]) -> list[str]:
        count = "*".join(f"(double){length.within(Binds.ATOM)}" for length in shape)
        new = self.call("allocate", count, f"sizeof({TYPES[dtype]})")
        failed = self.block(self.branch(Snippet(f"!{name}")), self.fail(g.Diagnostic("memory", "")))
        return [f"free({name});", f"{name} = {new};", *failed]

    def branch(self, condition: Snippet) -> str:
        return f"if ({condition}) {{"

    def fail(self, diagnostic: g.Diagnostic) -> list[str]:
        kind = "shape" if diagnostic.kind == "derivative" else diagnostic.kind
        status = self.careful if kind == "doubt" else self.statuses[kind]
        leave = [f"status = {status};", "goto done;"] if self.cleans_up else [f"return {status};"]
        return [f"/* {commented(diagnostic.message)} */"] * bool(diagnostic.message) + leave

    def select(self, condition: Snippet, yes: Snippet, no: Snippet) -> Snippet:
        return Snippet(
            f"{condition.within(Binds.LOGIC)} ? {yes.within(Binds.LOGIC)} : {no}", Binds.CHOICE
        )

    def choose(self, dtype: g.DType, position: Snippet, items: Sequence[Snippet]) -> Snippet:
        return Snippet(f"({TYPES[dtype]}[]){{{', '.join(map(str, items))}}}[{position}]")

    def to_real(self, integer: Snippet) -> Snippet:
        return Snippet(f"(double){integer.within(Binds.ATOM)}", Binds.SIGN)

    def external(self, function: Any, call: str, args: Sequence[Snippet]) -> Snippet:
        return Snippet(call.format(*args))

    def pointer(self, array: str, offset: Snippet) -> str:
        return array if offset.text == "0" else f"{array} + {offset.within(Binds.PRODUCT)}"

    def function(
        self, name: str, arguments: Sequence[str], body: Sequence[str], result: Snippet
    ) -> str:
        header = f"static double {name}({', '.join(f'double {x}' for x in arguments)})\n{{"
        return "\n".join(self.block(header, [*body, f"return {result};"]))


def function_body(
    f: Expressions,
    program: g.Program,
    loops: Schedule,
    inputs: Sequence[str],
    outputs: Sequence[str],
    lengths: Mapping[int, Sequence[int]],
    doubts: Doubts,
) -> list[str]:
    """The lines of a function that checks the sizes, fills the outputs and returns a status.

    `f` knows the names of the sizes. `lengths` has the shapes of the inputs that are constants.
    """
    d, plan = f.dialect, SerialLoops(loops)
    assert isinstance(d, C)
    d.cleans_up = False
    wrong: list[Node] = []
    tests = [f"{f.known[size]} < 0" for size in g.sizes_in(program.inputs) if not size.signed]
    for k, node in enumerate(program.inputs):
        wrong += [~g.equal(n, actual) for n, actual in zip(node.shape, lengths.get(k, ()))]
        wrong += [n < 0 for n in node.shape]
    for condition in (" || ".join(tests), g.any_of(wrong)):
        if condition and condition is not g.FALSE:
            text = f(condition) if isinstance(condition, Node) else Snippet(condition)
            f.line(*d.block(d.branch(text), d.fail(g.Diagnostic("shape", ""))))

    f.variables, f.shared = plan.variables - set(plan.outputs), plan.shared()
    f.known.update(zip([*plan.inputs, *plan.outputs], [*inputs, *outputs]))
    heap, late, fixed, room = [], [], set(), _STACK
    for buffer in plan.scratch:
        kind, count = TYPES[buffer.dtype], g.fixed(buffer.size)
        f.known[buffer] = name = f.names.numbered(plan.stem(buffer))
        if buffer in f.variables:
            f.line(d.define(buffer.dtype, name, f(g.zero(buffer.dtype))))
        elif buffer.bound_by:
            f.line(f"{kind} *{name} = NULL;")
            late.append(name)
        elif count is not None and count <= min(_LARGEST_ON_STACK, room):
            room -= count
            f.line(f"{kind} {name}[{max(count, 1)}] = {{0}};")
        elif count is not None and count < _LARGEST_FIXED:
            f.line(f"{d.call('work', kind, name, max(count, 1))};")
            heap.append(name)
            fixed.add(name)
        else:
            # In floating point, a product that is too large does not wrap.
            f.prepare(buffer.size.args if buffer.size.op is Op.POLY else [buffer.size])
            size = f.polynomial(
                g.terms(buffer.size), cast=lambda parts: "(double)" + "*".join(parts)
            )
            f.line(f"{kind} *{name} = {d.call('allocate', size, f'sizeof({kind})')};")
            heap.append(name)

    last = [f"return {d.statuses['done']};"]
    if heap or late:
        d.cleans_up = True
        missing = Snippet(" || ".join(f"!{name}" for name in heap))
        f.line(f"int status = {d.statuses['done']};")
        if heap:
            f.line(*d.block(d.branch(missing), d.fail(g.Diagnostic("memory", ""))))
        freed = [f"{'sg_release' if name in fixed else 'free'}({name});" for name in heap + late]
        last = ["done:", *freed, "return status;"]
    reals = [(x, buffer) for x, buffer in zip(outputs, plan.outputs) if buffer.dtype == g.REAL]
    test = "!isfinite(*{})" if doubts.infinite else "isnan(*{})"
    helper = "any_not_finite" if doubts.infinite else "any_nan"
    tests = [
        d.call(helper, f(buffer.size), x).text if buffer.shape else test.format(x)
        for x, buffer in reals
        if doubts.nan
    ]
    return body_lines(f, plan, program.checks, *careful_if(d, tests), *last)


def words_in(lines: Sequence[str]) -> set[str]:
    """The identifiers outside comments."""
    return {word for line in lines if "/*" not in line for word in WORD.findall(line)}
