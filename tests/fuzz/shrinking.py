"""Making a failing case small."""

import re
from dataclasses import replace

from tests.fuzz.cases import INDICES

_WORD = re.compile(r"(?<![.'\w])[a-z]\w*")
_VALUE = re.compile(r"(?<![.'\w])(?:[vct]\d+|[xyzw])\b")


def words(text):
    """The names that some code uses."""
    return set(_WORD.findall(re.sub(r"'.*?'|\w+=", "", text)))


def tidied(case):
    """The case without the statements and inputs that its outputs do not use."""
    kept, live, skipped = [], set(), None
    for line in reversed(case.body.splitlines()):
        depth = len(line) - len(line.lstrip())
        if skipped is not None:
            skipped = None if depth == skipped else skipped
            continue
        left, _, right = line.partition(" = ")
        if right and right != "carry" and live.isdisjoint(words(left)):
            skipped = depth if right.startswith(("xp.scan", "xp.while_loop", "xp.call")) else None
            continue
        live |= words(right or left)
        kept.append(line)
    inputs = {name: shape for name, shape in case.inputs.items() if name in live}
    sizes = {n for shape in inputs.values() for n in shape}
    sizes |= {INDICES[name][1] for name in inputs if name in INDICES}
    case = replace(case, inputs=inputs, text="\n".join(reversed(kept)))
    return replace(
        case,
        wrt=tuple(text for text in case.wrt if words(text) <= {*inputs, *case.labels}),
        via=tuple(name for name in case.via if name in case.labels),
        mapped=tuple(name for name in case.mapped if name in inputs),
        fixed={name: n for name, n in case.fixed.items() if name in sizes},
    )


def _simpler(case):
    yield from (replace(case, mapped=()), replace(case, single=False), replace(case, value=False))
    yield from (replace(case, via=case.via[1:]), replace(case, by_edge=False))
    for mode in ["value", *re.findall(r"(?:sparse )?\w+", case.mode)]:
        yield replace(case, mode=mode, value=False, via=(), by_edge=False)
    yield from (replace(case, wrt=(text,)) for text in [*case.bases, *case.wrt])
    lines = case.body.splitlines()
    for k in reversed(range(len(lines))):
        left, _, right = lines[k].partition(" = ")
        if k == len(lines) - 1:
            options = [f"return ({name},)" for name in _VALUE.findall(left)]
        elif left == "loss":
            options = [f"loss = {term}" for term in right.split(" + ")]
        elif left.strip().isidentifier() and not right.startswith("xp.call"):
            options = [f"{left} = {name}" for name in sorted(words(right)) if _VALUE.match(name)]
        else:
            options = []
        for line in options:
            yield tidied(replace(case, text="\n".join([*lines[:k], line, *lines[k + 1 :]])))


def shrunk(case, fails, tries=40):
    """A case for which `fails` still holds, after at most so many calls of it."""
    seen = {repr(case)}
    while True:
        for option in _simpler(case):
            if repr(option) in seen or (option.mode != "value" and not option.wrt):
                continue
            if len(seen) > tries:
                return case
            seen.add(repr(option))
            if fails(option):
                case = option
                break
        else:
            return case
