#!/usr/bin/env bash
# Lints and tests, after installing what this machine lacks. Arguments go to nox.
set -euo pipefail
cd "$(dirname "$0")/.."

say() { echo "check.sh: $*" >&2; }
fail() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }

python3 -c 'import sys; sys.exit(sys.version_info < (3, 14))' ||
  fail "python3 must be Python 3.14 or later"

missing=()
has bwrap || [[ $OSTYPE != linux* ]] || missing+=(bubblewrap)
has chromium || missing+=(chromium)
has git || missing+=(git)
has npx || missing+=(npm)
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)

if ((${#missing[@]})); then
  has apt-get || fail "install these packages, then run this again: ${missing[*]}"
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  if [ "$(id -u)" != 0 ]; then
    has sudo || fail "run this as root, then try again: apt-get install ${missing[*]}"
    as_root=(sudo "${as_root[@]}")
  fi
  say "installing with apt-get, as the tests need them: ${missing[*]}"
  # One unreachable source fails the update, although the others may have all that we need.
  "${as_root[@]}" apt-get update -qq || say "apt-get update failed; using the lists that it has"
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" ||
    fail "apt-get could not install ${missing[*]}"
fi

nox_env=.nox/nox
if ! "$nox_env/bin/nox" --version &>/dev/null; then
  say "installing nox in $nox_env"
  python3 -m venv --clear "$nox_env"
  "$nox_env/bin/pip" install --quiet nox
fi
exec "$nox_env/bin/nox" "$@"
