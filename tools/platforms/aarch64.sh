#!/usr/bin/env bash
# Runs the tests on ARM64 Linux under QEMU: tools/platforms/aarch64.sh [pytest's arguments]
# QEMU keeps the host's memory ordering, so this cannot find a missing fence.
source "$(dirname "$0")/common.sh"
need qemu-aarch64-static "apt-get install qemu-user-static"

version=3.12
host=$store/py$version/bin/python guest=$store/aarch64
conda_env "$store/py$version" "python=$version" pip
conda_env "$guest" --platform linux-aarch64 "python=$version" sysroot_linux-aarch64=2.28 libstdcxx
install_wheels "$host" "$guest/lib/python$version/site-packages" \
    --platform=manylinux{_2_28,_2_27,2014}_aarch64
precompile "$host" "$guest/lib/python$version" symgrad

# With -0, Python takes this script for its own executable, and so can start other Pythons.
cat > "$guest/bin/emulated" <<SCRIPT
#!/bin/sh
exec qemu-aarch64-static -cpu ${QEMU_CPU:-neoverse-n1} -0 "\$0" -E LD_LIBRARY_PATH="$guest/lib" \\
    -L "$guest/aarch64-conda-linux-gnu/sysroot" "$guest/bin/python$version" "\$@"
SCRIPT
chmod +x "$guest/bin/emulated"
exec "$guest/bin/emulated" -m pytest "$@"
