# Our best recipe for scans without a mask. Training scans need masks, from which the encoder learns where to look.
encoders: [dinov2@lesion+dinov2]
heads: [gated-gnn, linear]
folds: 5
