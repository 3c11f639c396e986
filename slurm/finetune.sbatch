#!/bin/bash
# Fine-tune and test. The job requeues itself and resumes until the table is written.
#
#     sbatch slurm/finetune.sbatch xnli --model runs/pretrain --data XNLI [--setting all --out RUN …]
#
# Submit it from the folder that holds slurm/. Modules and the like go in slurm/site.sh.

#SBATCH --job-name=unicoder-finetune
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-gpu=4
#SBATCH --mem-per-gpu=32G
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

exec bash slurm/launch.sh finetune --deepspeed_config ds_configs/zero1.json "$@"
