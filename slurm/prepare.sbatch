#!/bin/bash
# Turn a corpus into shards, on one node's cores or on a job array's. A rerun carries on.
#
#     sbatch [--array=1-8] slurm/prepare.sbatch CORPUS [--out DATA --vocab-size N …]
#
# Submit it from the folder that holds slurm/. Modules and the like go in slurm/site.sh.

#SBATCH --job-name=unicoder-prepare
#SBATCH --nodes=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=24:00:00

exec bash slurm/launch.sh prepare "$@"
