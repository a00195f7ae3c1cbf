#!/bin/sh
# Varies one setting of the tuned NPG at a time. Run it after compare.sh;
# run it again to resume after an interruption.
set -e
TEST_SETTINGS="seeds=100..131 eval.every=1e9"

for file in ablations/*.yaml; do
    name=$(basename "$file" .yaml)
    for task in Acrobot-v1 Pendulum-v1; do
        pgjax train best/$task/npg.yaml "$file" $TEST_SETTINGS --out "runs/$name/$task" --resume
    done
    pgjax report "runs/$name"/* --out "reports/$name"
done
