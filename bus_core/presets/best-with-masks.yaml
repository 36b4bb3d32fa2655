# Our best recipe where every scan, new ones too, comes with its lesion outlined.
encoders: [dinov2@found+dinov2@frozen@shape]
heads:
  - {kind: linear, settings: {balance: sources, inverse_penalty: 0.003}}
folds: 5
