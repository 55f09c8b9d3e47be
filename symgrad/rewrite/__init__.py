"""Passes that keep a graph's meaning: graph to graph."""
