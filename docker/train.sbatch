#!/bin/bash
# Two hosts with four GPUs each. Submit it with: sbatch docker/train.sbatch
#SBATCH --job-name=gpucf
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

most_restarts=10
restarts=${SLURM_RESTART_COUNT:-0}
if ((restarts >= most_restarts)); then
    echo "This is the last of $most_restarts restarts. To go on after it, submit the job again." >&2
    scontrol update JobId="$SLURM_JOB_ID" Requeue=0 # not even after a preemption
fi

# Slurm sends this script SIGUSR1 two minutes before the time limit. SIGTERM makes the ranks save.
is_out_of_time=false
trap 'is_out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# --mpi=pmi2 is for MPICH, which the image and the extra mpich have; Open MPI takes --mpi=pmix.
# To use the image through Pyxis, add: --container-image=IMAGE --container-mounts="$PWD":/data
# It runs in the background, since bash would otherwise put off the trap until it has ended.
srun --mpi=pmi2 --kill-on-bad-exit=1 \
    --cpus-per-task=$((SLURM_CPUS_ON_NODE / SLURM_NTASKS_PER_NODE)) \
    python -m gpucf.train ratings/ --device cuda --checkpoint job.checkpoint --output model.npz &
step=$!
wait "$step"
status=$?

if $is_out_of_time; then
    wait "$step" # the signal cut the first wait short
    status=$?
fi

# Slurm does not requeue a preempted job that ends within its grace time.
was_preempted() { scontrol show job "$SLURM_JOB_ID" | grep -q 'PreemptTime=[0-9]'; }

# The status cannot tell why the job stopped: srun also returns 143 when a rank has died.
if ((status != 0 && restarts < most_restarts)) && { $is_out_of_time || was_preempted; }; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
