#!/usr/bin/env bash
# Runs the tests on 64-bit Windows under Wine: tools/platforms/windows.sh [pytest's arguments]
source "$(dirname "$0")/common.sh"
PATH=$PATH:/usr/lib/wine
wine=$(command -v wine64 || echo wine)
need "$wine" "apt-get install wine64"

version=3.12
host=$store/py$version/bin/python guest=$store/windows
conda_env "$store/py$version" "python=$version" pip
conda_env "$guest" --platform win-64 "python=$version"
# pip goes by the host's markers, and so would leave out what only Windows needs.
install_wheels "$host" "$guest/Lib/site-packages" --platform=win_amd64 colorama tzdata
precompile "$host" "$guest/Lib" symgrad

# Wine 8 hangs in WMI, and in OpenBLAS's threads and its choice of kernels.
rm -f "$guest/DLLs/_wmi.pyd"
# Nor has it CopyFile2, which shutil does without.
echo 'import _winapi; del _winapi.CopyFile2' > "$guest/Lib/site-packages/wine.pth"
export OPENBLAS_NUM_THREADS=1 OPENBLAS_CORETYPE=Haswell
export PYTHONPATH=Z:$PWD WINEPREFIX=$store/wine WINEDEBUG=-all WINEPATH=$guest/Library/bin
# Wine's own C library lacks complex functions that NumPy calls. conda-forge has the real one.
export WINEDLLOVERRIDES=ucrtbase=n,b
# Under Wine, Python starts only if its streams are pipes or a terminal.
: | "$wine" "$guest/python.exe" -m pytest "$@" 2>&1 | cat
