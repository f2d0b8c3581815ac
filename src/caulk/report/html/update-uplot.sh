#!/bin/sh
# Puts a release of uPlot from npm into assets/: update-uplot.sh [VERSION]
set -eu
assets="$(cd "$(dirname "$0")" && pwd)/assets"
work="$(mktemp -d)"
trap 'rm -r "$work"' EXIT
cd "$work"
tar -xzf "$(npm pack --silent "uplot@${1:-latest}")"
cp package/dist/uPlot.iife.min.js package/dist/uPlot.min.css "$assets"
cp package/LICENSE "$assets/uPlot.LICENSE"
node -p 'require("./package/package.json").version' | tee "$assets/uPlot.VERSION"
