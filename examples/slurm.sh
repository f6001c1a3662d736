#!/usr/bin/env bash
# Trains on every task of a job, and queues the job again when its time is nearly up:
#   sbatch --nodes=2 --gpus-per-node=8 examples/slurm.sh combined workdir=/shared/run
#SBATCH --job-name=reglab
#SBATCH --ntasks-per-node=1
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun reglab "$@"
status=$?
if ((status == 128 + $(kill -l USR1))); then
  job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID} # of an array, only this task
  scontrol requeue "${job:-$SLURM_JOB_ID}"
fi
exit "$status"
