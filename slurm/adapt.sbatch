#!/bin/bash
# Teach a trained encoder a new language. The job requeues itself and resumes until the report is written.
#
#     sbatch slurm/adapt.sbatch CORPUS --model MODEL [--out RUN --minutes 60 …]
#
# Submit it from the folder that holds slurm/. Modules and the like go in slurm/site.sh.
# SLURM refuses two ways of asking for one thing, so memory is left to the site's default, or --mem.

#SBATCH --job-name=unicoder-adapt
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

exec bash slurm/launch.sh adapt "$@"
