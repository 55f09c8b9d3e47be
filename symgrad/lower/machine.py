"""What the lowering knows about the emitter and the processor."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """What loops are made for. The defaults give plain loops, for source code."""

    #: Whether reals are float32.
    single: bool = False
    #: Whether the emitter uses vectors, and so gains from tiles and from repacked copies.
    vectors: bool = False
    #: Whether there are 32 registers of 512 bits.
    wide: bool = False
    #: Whether `fma` rounds only once.
    fused: bool = False
    threads: bool = False
    #: The scalar functions that the emitter calls by name, which are not expanded.
    library: frozenset[str] = frozenset()

    @property
    def lanes(self) -> int:
        """One logical vector, which narrower machines hold in several registers."""
        return 16 if self.single else 8
