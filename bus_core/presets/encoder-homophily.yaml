# "Analyzing Image Encoder Choices and Graph Homophily in GCN Frameworks for Breast Ultrasound Classification".
# The paper's training settings are the defaults, except that it chooses epochs by accuracy.
# The baselines are our addition.
encoders: [cnn, resnet18, mae, dino, ijepa]
fine_tuning: {stop_on: accuracy}
heads:
  - {kind: gcn, settings: {stop_on: accuracy}}
  - linear
  - {kind: mlp, settings: {stop_on: accuracy}}
  - knn
protocol: holdout
folds: 3
k: 7
