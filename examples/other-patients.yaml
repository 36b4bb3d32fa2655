encoders: [clinical]
heads:
  - linear
  - {kind: gcn, name: gcn-other-patients, settings: {graph: "other_patients:OtherPatients"}}
