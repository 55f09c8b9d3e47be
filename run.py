"""Sets up a virtual environment, with nothing but Python, and runs something in it.

    python run.py example [FILE]      the main example, on its own data or on a file of x and y
    python run.py test [OPTIONS]      the tests; the options go to pytest

The environment is .venv beside this file, or the folder that SYMGRAD_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def environment(extra: str) -> Path:
    """Installs symgrad, unless that was done for this pyproject.toml, and returns the Python."""
    folder = Path(os.environ.get("SYMGRAD_VENV") or ROOT / ".venv").absolute()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirement = f".[{extra}]" if extra else "."
    stamp = folder / f"symgrad-{extra or 'core'}.installed"
    wanted = os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    if python.exists() and stamp.exists() and stamp.read_bytes() == wanted:
        return python

    print(f"Installing symgrad and what it needs into {folder} ...", file=sys.stderr)
    pip = [python, "-m", "pip", "--disable-pip-version-check"]
    if not python.exists() or subprocess.run([*pip, "--version"], capture_output=True).returncode:
        venv.main([str(folder)])
    if subprocess.run([*pip, "install", "--quiet", "--editable", requirement], cwd=ROOT).returncode:
        sys.exit("The installation failed: see pip's message above, then run this command again.")
    stamp.write_bytes(wanted)
    return python


def main() -> int:
    command, options = sys.argv[1:2], sys.argv[2:]
    if command not in (["example"], ["test"]):
        print(__doc__)
        return 0 if command in (["-h"], ["--help"]) else 2
    if sys.version_info < (3, 11):  # noqa: UP036 (this file is run before anything is installed)
        sys.exit(f"symgrad needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if command == ["example"]:
        return subprocess.call([environment(""), ROOT / "examples" / "fit.py", *options])
    # Neighbouring tests share kernels, and this way of dealing them out keeps them together.
    workers = ["-n", str(min(os.cpu_count() or 1, 4)), "--dist", "worksteal"]
    return subprocess.call([environment("test"), "-m", "pytest", *workers, *options], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
