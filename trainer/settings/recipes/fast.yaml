# Ours, not the paper's: it learns far more from each step. The preset gives Muon's rate.
format: 1
optimizer: muon
decay: wsd
dropout: 0
mask_rate: 0.3,0.15
alpha: 0.7,0.5,0.3
frequency_start: true
gist: true
