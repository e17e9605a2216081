#!/bin/bash
# Two hosts with four GPUs each. Submit it with: sbatch docker/train.sbatch
#SBATCH --job-name=gpucf
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --signal=TERM@120

# --mpi=pmi2 is for MPICH, which the image and gpucf[mpich] have; Open MPI takes --mpi=pmix.
# To use the image through Pyxis, add: --container-image=IMAGE --container-mounts="$PWD":/data
srun --mpi=pmi2 --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    python -m gpucf.train ratings/ --device cuda --checkpoint job.checkpoint --output model.npz
status=$?

# 143: stopped by SIGTERM, which comes two minutes before the time limit. The next run continues.
if [ "$status" -eq 143 ] && [ -e job.checkpoint ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
