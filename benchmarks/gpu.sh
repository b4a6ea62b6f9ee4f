#!/usr/bin/env bash
# All that needs a GPU, in steps of under 10 minutes: the tests, the benchmarks, then the paper presets.
#
#     benchmarks/gpu.sh [STEP [FOLDER]]
#
# With no step, or `next`, it takes the first one that has not passed. `paper` stops at a checkpoint when its
# time is up, and carries on when it is run again. It needs the extras `test`, `torch` and `cuda12` or `cuda13`.
set -euo pipefail
cd "$(dirname "$0")/.."
steps=(test-engine test-tasks test-rest patterns chars stories graphs babi words mlp cnn transformer paper)
step=${1:-next} out=${2:-runs/gpu} platform=${PLATFORM:-gpu}
mkdir -p "$out"

if [ "$step" = next ]; then
    for step in "${steps[@]}" none; do [ -e "$out/$step.passed" ] || break; done
fi
tests=(pytest -n 4)
case $step in
    none) echo "every step has passed"; exit ;;
    test-engine | test-tasks) run=("${tests[@]}" "tests/${step#test-}") ;;
    test-rest) run=("${tests[@]}" --ignore=tests/engine --ignore=tests/tasks) ;;
    patterns) run=(python benchmarks/run.py --workload=patterns --runs=400 --json="$out/$step.json") ;;
    babi | chars | stories | graphs | words | mlp | cnn | transformer) run=(python benchmarks/run.py --workload="$step" --json="$out/$step.json") ;;
    paper) run=(erbp reproduce --preset=paper --platform="$platform" --out="$out/paper") ;;
    *) echo "no step $step; choose from: next ${steps[*]}" >&2; exit 2 ;;
esac

python -c "import erbp_jax as erbp; erbp.configure('$platform')"
echo "step $step: ${run[*]}"
timeout --kill-after=60 510 "${run[@]}" 2>&1 | tee "$out/$step.log"
touch "$out/$step.passed"
