from symgrad.graph.functions.table import declare
import sympy as sp

declare("erf", sp.erf, "sp.erf sc.erf")
declare("erfc", sp.erfc, "sp.erfc sc.erfc")
declare("erfcx", lambda x: sp.exp(x**2) * sp.erfc(x), "sc.erfcx")
