"""Derivatives: graph to graph."""

from symgrad.derive import unevaluated  # noqa: F401
