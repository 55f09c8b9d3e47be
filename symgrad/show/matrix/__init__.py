"""Matrix notation: `writer` turns polynomials into `forms`, and `sheet` lays those out in lines.

`text`, `latex` and `to_sympy` print a form.
"""
