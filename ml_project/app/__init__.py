"""The web page of `bus app`."""
