#!/usr/bin/env bash
# Runs the tests on another version of Python: tools/platforms/python.sh 3.14 [pytest's arguments]
source "$(dirname "$0")/common.sh"
version=${1:?Name a version of Python, such as 3.14.}
shift

python=$store/py$version/bin/python
conda_env "$store/py$version" "python=$version" pip
install_wheels "$python" "$store/py$version/lib/python$version/site-packages"
exec "$python" -m pytest "$@"
