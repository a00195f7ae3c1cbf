#!/bin/bash
# Usage: sbatch train.sbatch my.yaml --out runs/big
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun pgjax train "$@" --resume --distributed
status=$?
# 143 means that the tasks saved on SIGTERM. Slurm itself requeues no job at its time limit.
# scancel ends this script too, so a cancelled job does not get here.
if [ "$status" -eq 143 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
