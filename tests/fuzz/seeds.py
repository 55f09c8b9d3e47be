"""Each million of seeds has its own kind of program."""

KINDS = ("arrays", "loops", "short", "complex", "large", "formulas")


def first_seed(kind):
    return 1_000_000 * KINDS.index(kind)


def kind_of(seed):
    return KINDS[seed // 1_000_000 % len(KINDS)]
