"""One function for each command. Each imports the library when it runs, so `bus --help` is quick."""
