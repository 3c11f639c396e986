# The paper's objectives, masks, optimiser and schedule. presets.py lists what that changes.
format: 2
defaults: paper
