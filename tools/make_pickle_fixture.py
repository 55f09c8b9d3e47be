"""Stores the Functions of `tests/api/pickled.py` in the current pickle format.

Run it from the repository's root, once for each new format: `python -m tools.make_pickle_fixture`.
The file of a released format must never change, since it stands for the pickles that users hold.
"""

import pickle
from pathlib import Path

from symgrad.program.pickling import FORMAT
from tests.api.pickled import functions

if __name__ == "__main__":
    path = Path(__file__).parents[1] / "tests" / "api" / "fixtures" / f"format{FORMAT}.pickle"
    path.write_bytes(pickle.dumps(functions(), protocol=4))
    print(f"wrote {path}")
