# Our most accurate recipe: two frozen networks and a fine-tuned one, whose logits the head averages.
# The first part also tells whether there is a lesion.
encoders: [dinov2-base@found+dinov2@found+dinov2@found@blocks=5]
fine_tuning: {rank: 8, augment: true, epochs: 3, patience: null, batch_size: 16}
heads:
  - {kind: linear, settings: {balance: sources, inverse_penalty: 0.003}}
folds: 5
