"""Loops as LLVM IR, written as text: that is several times quicker than through a builder."""
