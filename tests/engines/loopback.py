"""Bring loopback up in a new network namespace, then run Python with the arguments given."""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1

if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
