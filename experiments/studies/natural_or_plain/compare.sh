#!/bin/sh
# Tunes each algorithm on each task, and evaluates its best configuration on held-out seeds.
# Run it in a copy of this directory; run it again to resume after an interruption.
set -e
TEST_SETTINGS="seeds=100..131 eval.every=1e9"

for file in tasks/*.yaml; do
    task=$(basename "$file" .yaml)
    mkdir -p "best/$task"
    for algo in npg trpo ppo a2c reinforce; do
        pgjax train search/budget.yaml search/$algo.yaml "$file" --out "runs/search/$task/$algo" --resume
        pgjax best "runs/search/$task/$algo" > "best/$task/$algo.yaml"
        pgjax train "best/$task/$algo.yaml" $TEST_SETTINGS --out "runs/final/$task/$algo" --resume
    done
done
pgjax report runs/final/*/* --out reports/final
