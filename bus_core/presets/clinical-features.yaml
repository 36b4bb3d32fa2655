# Chowa et al. (2023): ten clinical features, a Spearman graph, and their GNN. Needs masks.
encoders: [clinical, hog]
folds: 5
heads:
  - {kind: ffn-gnn, encoders: [clinical], settings: {stop_on: accuracy}}
  # HOG is compared without a threshold, as in the paper: hardly a pair reaches 0.95.
  - {kind: ffn-gnn, name: ffn-gnn-no-threshold, contexts: [joint], settings: {stop_on: accuracy, threshold: null}}
  - linear
  - {kind: ffn-gnn, name: ffn-gnn-z-scored, encoders: [clinical], settings: {stop_on: accuracy, scaled: true}}

  - &experiment
    kind: ffn-gnn
    encoders: [clinical]
    contexts: [joint]
    settings: {stop_on: accuracy}
    name: ffn-gnn-threshold
    experiment: threshold sweep
    search:
      sampler: grid
      space:
        threshold: [null, 0.7, 0.8, 0.95, 0.99, 1.0]

  # One factor after another, each keeping the best value so far.
  - <<: *experiment
    name: ffn-gnn-ablation
    experiment: ablation
    search:
      sampler: stepwise
      space:
        width: [32, 64]
        learning_rate: [0.001, 0.01]
        batch_size: [128, 256]
        dropout: [0.2, 0.3]
        activation: [relu, elu]
        optimiser: [adam, nadam]
        combination: [concat, convlstm]
        layers: [2, 3]
        epochs: [50, 100, 200]

  - <<: *experiment
    name: ffn-gnn-bayesian
    experiment: Bayesian optimisation
    search: {sampler: gp, trials: 8}

  # The paper's edge filter reads test labels. These measure that effect; `leak` is never ranked or promoted.
  - &filter {kind: ffn-gnn, encoders: [clinical], contexts: [joint], experiment: edge filter,
             name: all-pairs, settings: {stop_on: accuracy, threshold: null}}
  - {<<: *filter, name: all-pairs-filtered, settings: {stop_on: accuracy, threshold: null, edge_filter: train}}
  - {<<: *filter, name: all-pairs-leaking, settings: {stop_on: accuracy, threshold: null, edge_filter: leak}}
  - {<<: *filter, name: strong-pairs, settings: {stop_on: accuracy, threshold: 0.95}}
  - {<<: *filter, name: strong-pairs-filtered, settings: {stop_on: accuracy, threshold: 0.95, edge_filter: train}}
  - {<<: *filter, name: strong-pairs-leaking, settings: {stop_on: accuracy, threshold: 0.95, edge_filter: leak}}
