# A stronger `adapt`, which also aligns words. It takes an hour on a CPU, and gains from --teacher.
format: 2
defaults: paper
max_epochs: 64
objectives: contrastive
hold: true
freeze_embeddings: true
batch_size: 32
contrastive_margin: 0.2
link_weight: 1
shortest_of: 4
dropout: 0
lr: 1e-4
warmup: 20
decay: wsd
steps: 1200
eval_every: 600
