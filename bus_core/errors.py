"""The one exception that users are meant to see."""


class BusError(Exception):
    """A mistake or an obstacle that the user can cure. The message is one line: the cause, then the cure."""
