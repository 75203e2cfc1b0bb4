#!/usr/bin/env bash
# Run the tests that start real SLURM daemons. Arguments go to pytest; PYTHON names the project's interpreter.
# With --multi-node as the first argument, run those that need several hosts, in a private network.
#
# slurmd must never run as root, where it would rearrange the machine's control groups. So root runs the tests as
# `nobody`, on a copy of the project over the system's Python, since root's interpreter may be in a private directory.
set -euo pipefail

project=$(cd "$(dirname "$0")/../../.." && pwd)
python=${PYTHON:-$project/.venv/bin/python}
cd "$project"

run_as_nobody() { setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"; }
get_site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
get_abi() { "$1" -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))'; }

marker=slurm
launcher=()
if [ "${1:-}" = --multi-node ]; then
    shift
    marker=multi_node
    launcher=(bash tests/execution/clusters/multi_node/run_in_private_network.sh)
fi
pytest=(-m pytest -m "$marker" -p no:cacheprovider tests/execution/clusters "$@")

if [ "$(id -u)" != 0 ]; then
    exec "${launcher[@]}" "$python" "${pytest[@]}"
fi

system_python=/usr/bin/python3
if ! "$system_python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || ! command -v setpriv >/dev/null; then
    echo "SKIPPED: running the SLURM tests without root privileges needs setpriv, and Python 3.11 or later as $system_python"
    exit 0
fi

work=$(mktemp -d /tmp/voxfactor-slurm-tests.XXXXXX)
trap 'rm -rf "$work"' EXIT
cp -a pipeline tests workflows cluster pyproject.toml README.md "$work"
"$system_python" -m venv --without-pip "$work/venv"

if [ "$(get_abi "$python")" != "$(get_abi "$system_python")" ]; then
    "$python" -m pip --python "$work/venv/bin/python" install --quiet --editable "${work}[dev]"
elif run_as_nobody test -r "$(get_site_packages "$python")/pytest/__init__.py"; then
    get_site_packages "$python" >"$(get_site_packages "$work/venv/bin/python")/project.pth"
else
    cp -a "$(get_site_packages "$python")/." "$(get_site_packages "$work/venv/bin/python")"
fi

chown -R nobody: "$work"
cd "$work"
run_as_nobody env -i HOME="$work" TMPDIR="$work" LANG=C.UTF-8 PATH=/usr/local/bin:/usr/bin:/bin PYTHONPATH="$work/pipeline" \
    "${launcher[@]}" "$work/venv/bin/python" "${pytest[@]}"
