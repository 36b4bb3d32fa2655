"""What runs and models store, as plain schemas, with the upgrades from every released format."""
