#!/bin/bash
# Runs `unicoder COMMAND …` inside a job, and decides whether the job comes back.

RESUMABLE=75    # the trainer has saved, and stopped for a signal or a time limit
USER_ERROR=2    # another attempt would fail in the same way
MOST_FAILURES=3 # crashes with no checkpoint between them

[[ -x .venv/bin/python ]] && PYTHON=${PYTHON:-.venv/bin/python}
# shellcheck source=/dev/null
[[ -f slurm/site.sh ]] && source slurm/site.sh
program=("${PYTHON:-python3}" trainer/main.py "$@")
[[ $1 == prepare ]] && exec "${program[@]}"

# One task for each GPU that the job sees on this node; with none, one task a node.
IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-none}"
tasks_per_node=${SLURM_NTASKS_PER_NODE:-${#gpus[@]}}

# A line for each crash. The trainer deletes the file whenever it saves a checkpoint.
export UNICODER_FAILURES=$PWD/.unicoder-$SLURM_JOB_ID.failures

# Outlive scancel's signal, so that the tasks have time to save.
trap : TERM
# --wait, unlike --kill-on-bad-exit, lets the surviving ranks say which one died.
srun --ntasks=$((SLURM_JOB_NUM_NODES * tasks_per_node)) --ntasks-per-node="$tasks_per_node" \
  --kill-on-bad-exit=0 --wait=30 "${program[@]}"
status=$?

finish() {
  rm -f "$UNICODER_FAILURES"
  exit "$status"
}
((status == 0 || status == USER_ERROR)) && finish

# Tasks get the same signal for scancel as for pre-emption. Only the job's state tells them apart.
[[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) =~ COMPLETING|CANCELLED ]] && finish

if ((status != RESUMABLE)); then
  echo "$status" >>"$UNICODER_FAILURES"
  if (($(wc -l <"$UNICODER_FAILURES") >= MOST_FAILURES)); then
    echo "error: $MOST_FAILURES crashes with no progress between them; not requeuing" >&2
    finish
  fi
fi
echo "requeuing job $SLURM_JOB_ID" >&2
trap - TERM
scontrol requeue "$SLURM_JOB_ID"
