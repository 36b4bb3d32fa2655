# Does a graph help where it should: with few labels, with wrong labels, or with a patient's other views?
encoders: [dinov2]
frozen: true
seed: [0, 1, 2]
sweep: {labels: [0.1, 0.3, 1], noise: [0, 0.3]}
heads:
  - linear
  # `joint` gives a graph the most to work with: every scan is a node, with or without a label.
  - &gcn {kind: gcn, contexts: [joint], settings: &small {width: 64, learning_rate: 0.01, epochs: 60, patience: 20}}
  - {kind: label-propagation, contexts: [joint]}
  - &smooth {kind: correct-and-smooth, contexts: [joint]}
  - {<<: *smooth, name: correct-and-smooth-patient, settings: {graph: patient}}

  # The controls: the same heads on a graph that knows nothing. They are never ranked or promoted.
  - {<<: *gcn, name: gcn-random, experiment: random graph, settings: {<<: *small, graph: random}}
  - {kind: label-propagation, name: label-propagation-random, contexts: [joint], experiment: random graph,
     settings: {graph: random}}
  - {<<: *smooth, name: correct-and-smooth-random, experiment: random graph, settings: {graph: random}}
