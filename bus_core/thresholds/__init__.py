"""The calibration and the threshold that a study's method gets as a model. The report and promotion share them."""
