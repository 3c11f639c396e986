#!/bin/bash
# Pre-train, one task a GPU. The job requeues itself and resumes until the run is finished.
#
#     sbatch [--nodes=4 --partition=…] slurm/pretrain.sbatch [--data DATA --out RUN --model paper …]
#
# Submit it from the folder that holds slurm/. Modules and the like go in slurm/site.sh.
# SLURM refuses two ways of asking for one thing, so memory is left to the site's default, or --mem.

#SBATCH --job-name=unicoder
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

exec bash slurm/launch.sh pretrain "$@"
