"""BI-RADS categories as scores."""

NAME = "birads"
SCORES = {"1": 1.0, "2": 2.0, "3": 3.0, "4a": 4.25, "4": 4.5, "4b": 4.5, "4c": 4.75, "5": 5.0}
"""Only their order matters. Category 0 (incomplete) and category 6 (proven cancer) are no ratings."""
BIOPSY = 4.0
"""A biopsy is advised from this score on."""
RISKS = {1.0: 0.001, 2.0: 0.001, 3.0: 0.01, 4.0: 0.3, 4.25: 0.06, 4.5: 0.3, 4.75: 0.725, 5.0: 0.975}
"""For each score, the middle of its category's range of risk. An undivided category 4 counts as 4b."""
