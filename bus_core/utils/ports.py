"""Ports of this machine, for the servers that the commands start."""

import socket

from bus_core.errors import BusError

HOST = "127.0.0.1"


def listen(port: int, option: str = "--port") -> socket.socket:
    """A socket on loopback. `option` is the command's option that chooses the port."""
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError):
        raise BusError(f"Port {port} is in use or not allowed. Choose another with {option}.") from None
