# Aligns the sentence vectors of a trained XLM-R, in minutes on a CPU.
format: 2
defaults: paper
max_epochs: 64
objectives: contrastive
hold: true
freeze_embeddings: true
batch_size: 32
contrastive_margin: 0.2
dropout: 0
lr: 1e-4
warmup: 20
steps: 340  # under 500,000 tokens, if a pair has about 45
eval_every: 0
