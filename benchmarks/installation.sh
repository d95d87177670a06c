#!/usr/bin/env bash
# Installs the committed tree into new environments, from a wheel and from a git URL, and trains
# in each, away from the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" clone

check() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet "$2"
  "$1/bin/gradrail" run digits.yaml --set steps=20 --home "$1-home" --out "$1-out" | tail -n 2
  test -s "$1-out/model.keras"
  rm -rf "$1"
}

python3 -m pip wheel --quiet --no-deps --wheel-dir dist ./clone
cp clone/examples/digits.yaml .
rm -rf clone
check wheel "$(echo dist/*.whl)[cpu]"
check git "gradrail[cpu] @ git+file://localhost$root"
