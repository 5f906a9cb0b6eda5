"""The fork server's program. It takes its socket, its folder, and any modules that workers would be slow to import."""

import importlib
import os
import socket
import sys
from pathlib import Path

from ...tasks.task import settle_libraries
from ..isolation import fork_server
from .worker import serve

*modules, control, root = sys.argv[1:]
for module in modules:
    importlib.import_module(module)
settle_libraries()
fork_server.serve(socket.socket(fileno=int(control)), Path(root), serve)
os._exit(0)
