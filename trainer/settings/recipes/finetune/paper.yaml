# The paper's fine-tuning: every weight at one rate. It needs thousands of steps to leave chance.
format: 1
lr: 1e-5
head_rate: 1
decay: inverse-sqrt
batch_size: 32
dropout: 0.1
freeze_embeddings: false
helper_head: false
min_steps: 0
even_batches: false
