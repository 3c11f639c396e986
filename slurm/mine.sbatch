#!/bin/bash
# Find the translations between two files, on one GPU or a job array's. A rerun carries on.
#
#     sbatch [--array=1-8] slurm/mine.sbatch A B --langs a,b --model MODEL --out pairs.tsv
#
# Submit it from the folder that holds slurm/. Modules and the like go in slurm/site.sh.

#SBATCH --job-name=unicoder-mine
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00

exec bash slurm/launch.sh mine "$@"
