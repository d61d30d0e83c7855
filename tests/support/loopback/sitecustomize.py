"""In every Python process that has this folder on its path: refuses and records any host but this one."""

import os
import sys
from typing import Any

HERE = {"127.0.0.1", "::1", "::ffff:127.0.0.1", "localhost", "", None}


def keep_to_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in HERE:
        with open(os.environ["LOOPBACK_LOG"], "a") as log:
            print(event, host, sys.argv[0], file=log)
        raise OSError(f"{host} is not this machine")


sys.addaudithook(keep_to_loopback)
