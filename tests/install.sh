#!/usr/bin/env bash
# Installs the project from a built wheel and from a git URL, and runs each outside the checkout.
set -euo pipefail

checkout=$PWD
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"$UV" build --quiet --wheel --out-dir "$folder"
for source in "$folder"/*.whl "git+file://$checkout"; do
  "$UV" venv --quiet --clear --python "$PYTHON" "$folder/environment"
  "$UV" pip install --quiet --python "$folder/environment" \
    --constraint constraints/development.txt "$source"
  (
    cd "$folder"
    test -f environment/lib/*/site-packages/bayestream/py.typed
    environment/bin/bayestream fit "$checkout/examples/co2.csv" -f "co2 ~ date" -o co2.bayes
    environment/bin/bayestream predict co2.bayes "$checkout/examples/future.csv" -o forecast.csv
    grep --quiet '^date,mean,std,lower,upper' forecast.csv
  )
done
