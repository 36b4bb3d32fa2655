# Our best recipe for scans without a mask. Training scans need masks, from which the encoder learns where to look.
encoders: [dinov2@found@layers=4-6@variants=3]
heads:
  - {kind: gated-gnn, settings: {balance: sources}}
  - {kind: linear, settings: {balance: sources}}
folds: 5
