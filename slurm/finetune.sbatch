#!/bin/bash
# Fine-tune and test. The job requeues itself and resumes until the table is written.
#
#     sbatch slurm/finetune.sbatch xnli --model runs/pretrain --data XNLI [--setting all --out RUN …]
#
# Submit it from the folder that holds slurm/. Modules and the like go in slurm/site.sh.
# SLURM refuses two ways of asking for one thing, so memory is left to the site's default, or --mem.

#SBATCH --job-name=unicoder-finetune
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

exec bash slurm/launch.sh finetune "$@"
