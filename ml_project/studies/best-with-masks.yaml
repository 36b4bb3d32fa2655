# Our best recipe where every scan, new ones too, comes with its lesion outlined.
encoders: [dinov2@lesion+dinov2@frozen@shape]
heads: [gated-gnn, linear]
folds: 5
