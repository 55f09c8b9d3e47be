"""Loops as code: machine code for the CPU, and source for people."""
