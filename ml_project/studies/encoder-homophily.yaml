# "Analyzing Image Encoder Choices and Graph Homophily in GCN Frameworks for Breast Ultrasound Classification".
# The paper's training settings are the defaults. The baselines are our addition.
encoders: [cnn, resnet18, mae, dino, ijepa]
heads: [gcn, linear, mlp, knn]
protocol: holdout
folds: 3
k: 7
