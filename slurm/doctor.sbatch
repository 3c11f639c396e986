#!/bin/bash
# Prove in a few minutes that an allocation trains correctly. The verdict ends the job's log.
#
#     sbatch [--nodes=4 --partition=…] slurm/doctor.sbatch [--out RUNS --deepspeed_config …]
#
# Give it the options that you will give to pretrain.sbatch.

#SBATCH --job-name=unicoder-doctor
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=00:15:00

exec bash slurm/launch.sh doctor --train "$@"
