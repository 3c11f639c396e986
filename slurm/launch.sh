#!/bin/bash
# Runs `unicoder COMMAND …` inside a job, and decides whether the job comes back.

RESUMABLE=75    # the trainer has saved, and stopped for a signal or a time limit
USER_ERROR=2    # another attempt would fail in the same way
MOST_FAILURES=3 # crashes with no checkpoint between them

[[ -x .venv/bin/python ]] && PYTHON=${PYTHON:-.venv/bin/python}
# shellcheck source=/dev/null
[[ -f slurm/site.sh ]] && source slurm/site.sh
# site.sh may put each task in a container: by a command in CONTAINER, or by SRUN_OPTIONS.
program=("${CONTAINER[@]}" "${PYTHON:-python3}" trainer/main.py "$@")
[[ $1 =~ ^(prepare|mine)$ ]] && ((${#SRUN_OPTIONS[@]} == 0)) && exec "${program[@]}"

# A job inherits the variables of the shell that submitted it. If that was itself in a job, they
# describe the wrong one, and srun would take them for options.
unset RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE SLURM_NPROCS SLURM_DISTRIBUTION SLURM_GRES \
  "${!SLURM_NTASKS@}" "${!SLURM_CPUS_PER_@}" "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_PER_@}" \
  "${!SLURM_GPUS_PER_@}" SLURM_GPUS "${!SLURM_TRES_@}" "${!SLURM_PTY_@}" "${!SLURM_STEP_@}"

[[ $1 =~ ^(prepare|mine)$ ]] &&
  exec srun --ntasks=1 --cpus-per-task="${SLURM_CPUS_ON_NODE:-1}" "${SRUN_OPTIONS[@]}" "${program[@]}"

# A run that is resumed by name, or used as a recipe, has DeepSpeed settings of its own.
[[ " $* " =~ \ --(deepspeed[-_]config|resume)[\ =]|/config\.yaml\  ]] ||
  program+=(--deepspeed_config ds_configs/zero1.json)

# One task for each GPU that the job sees on this node, unless the user asked for another number
# than the script's own, or the job has no GPUs.
IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-none}"
asked=$(scontrol show job "$SLURM_JOB_ID" | grep -oP 'NtasksPerN:B:S:C=\K[1-9]\d*')
usual=$(grep -soP '^#SBATCH --ntasks-per-node=\K\d+' "slurm/$1.sbatch")
[[ -n $SLURM_GPUS_ON_NODE && $asked == "$usual" ]] && asked=
tasks_per_node=${asked:-${#gpus[@]}}
# The tasks share the cores. Nodes may have different numbers, listed as 32(x3),48.
cores=$(grep -oP '(^|,)\K\d+' <<<"$SLURM_JOB_CPUS_PER_NODE" | sort -n | head -1)
options=(--ntasks=$((SLURM_JOB_NUM_NODES * tasks_per_node)) --ntasks-per-node="$tasks_per_node")
if ((cores >= tasks_per_node)); then
  options+=(--cpus-per-task=$((cores / tasks_per_node)))
else
  options+=(--overcommit)
fi
# NCCL needs each task to see all of its node's GPUs, which --gpus-per-task would hide.
[[ -n $SLURM_GPUS_ON_NODE ]] && options+=(--gpu-bind=none)

# A line for each crash. The trainer deletes the file whenever it saves a checkpoint, and
# puts a .final beside it for an error that needs the user.
export UNICODER_FAILURES=$PWD/.unicoder-$SLURM_JOB_ID.failures

# A container has no scontrol with which a task could find the first node.
MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -1)}
export MASTER_ADDR

# Outlive scancel's signal, so that the tasks have time to save.
trap 'signalled=CANCELLED' TERM
# --wait, unlike --kill-on-bad-exit, lets the surviving ranks say which one died.
patience=30
[[ $1 == doctor ]] && patience=0 # which is no limit: its rank 0 goes on alone at the end
srun "${options[@]}" --kill-on-bad-exit=0 --wait=$patience "${SRUN_OPTIONS[@]}" "${program[@]}"
status=$?
[[ -e $UNICODER_FAILURES.final ]] && status=$USER_ERROR

finish() {
  rm -f "$UNICODER_FAILURES"{,.final}
  exit "$status"
}
((status == 0 || status == USER_ERROR)) && finish
[[ $1 == doctor ]] && finish

# Tasks get the same signal for scancel as for pre-emption. Only the job's state tells them apart.
state=$(scontrol show job "$SLURM_JOB_ID" | grep -o 'JobState=[A-Z]*')
[[ ${state:-$signalled} =~ COMPLETING|CANCELLED ]] && finish

if ((status != RESUMABLE)); then
  echo "$status" >>"$UNICODER_FAILURES"
  if (($(wc -l <"$UNICODER_FAILURES") >= MOST_FAILURES)); then
    echo "error: $MOST_FAILURES crashes with no progress between them; not requeuing" >&2
    finish
  fi
fi
echo "requeuing job $SLURM_JOB_ID" >&2
trap - TERM
for _ in {1..5}; do # a busy controller may not answer
  scontrol requeue "$SLURM_JOB_ID" && exit
  sleep 5
done
exit "$status"
