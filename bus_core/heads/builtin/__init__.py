"""The heads that ship, one in each module. `heads.catalogue` has their names and settings."""
