# Shared by the scripts beside it. They need micromamba, and install into $SYMGRAD_PLATFORMS once.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
store=${SYMGRAD_PLATFORMS:-${XDG_CACHE_HOME:-$HOME/.cache}/symgrad-platforms}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}  # Some tests start Python in another folder.

need() {  # program, where to get it
    command -v "$1" > /dev/null || { echo "$1 is missing: $2" >&2; exit 1; }
}

conda_env() {  # folder, then micromamba's arguments
    need micromamba "install it, or put it on PATH"
    [ -d "$1/conda-meta" ] || micromamba create -q -y -c conda-forge -p "$@"
}

install_wheels() {  # a Python of the same version, folder, then pip's arguments
    local python=$1 target=$2
    shift 2
    [ -e "$target/.installed" ] && return
    "$python" - > "$store/requirements.txt" <<'PYTHON'
import tomllib
with open("pyproject.toml", "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], sep="\n")
print("graphviz", "joblib", "pandas", "psutil", "pytest", sep="\n")
PYTHON
    "$python" -m pip install -q --root-user-action ignore --no-compile --only-binary :all: --upgrade --target "$target" \
        -r "$store/requirements.txt" "$@"
    touch "$target/.installed"
}

precompile() {  # a Python of the same version, then folders. Emulated, imports would take minutes.
    "$1" -m compileall -qq -x '/(tests?|idlelib|pip)/' "${@:2}" || true
}
