# Our best recipe for scans without a mask. The encoder learns where to look from the training scans' masks.
encoders: [dinov2@found]
heads:
  # Validation scans come from the training hospitals, and would choose a penalty too weak for other hospitals.
  - {kind: linear, settings: {balance: sources, inverse_penalty: 0.003}}
folds: 5
