#!/usr/bin/env bash
# Installs the copy of the checkout that `ray up` has put on this node. Arguments go to pip.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=~/.perilune/venv

[[ -x $venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$venv"
rm -rf build # setuptools would take files from an earlier build
"$venv/bin/pip" install --quiet --constraint constraints.txt '.[cluster,s3]' "$@"

# `ray down`, `ray exec` and `perilune submit` find their programs only through ~/.bashrc.
line='source ~/.perilune/source/deploy/environment.sh'
grep -sqxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
