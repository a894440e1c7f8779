"""Starts the processes of a check's arms by forking a server that has imported fairtrial.

A check against a revision starts three processes, and nearly all their time goes into importing
fairtrial. Here the process that the check starts only hands its streams, folder and variables to
a fork, and lives as long as that does. The server never imports a study, so each fork is as new to
the user's code as a fresh process is. A fork ends itself once the check closes its input.
"""

import contextlib
import importlib
import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading

_HAND_OVER = """
import json, os, socket
with socket.socket(socket.AF_UNIX) as fork:
    fork.connect({address!r})
    socket.send_fds(fork, [b"."], [0, 1, 2])
    fork.sendall(json.dumps([os.getcwd(), dict(os.environ)]).encode() + b"\\n")
    fork.recv(1)
"""


@contextlib.contextmanager
def forking_command():
    """The Python command that stands in for an arm's, for as long as the block runs."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/socket"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, __file__, address], **pipes) as server:
            assert server.stdout.readline() == b"listening\n"
            yield _HAND_OVER.format(address=address)


class _Arm(socketserver.StreamRequestHandler):
    def handle(self):
        os.setsid()
        _, streams, _, _ = socket.recv_fds(self.request, 1, 3)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        folder, variables = json.loads(self.rfile.readline())
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        sys.modules["fairtrial.engine.revisions.arm"].main()


def _serve(address):
    """Serve until the tests close this process's input."""

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        pass

    for module in ("fairtrial.engine.revisions.arm", "fairtrial.api.study"):
        importlib.import_module(module)
    importlib.import_module("fairtrial.core.encoding").detect_encoding(b"{}")
    with Server(address, _Arm) as server:
        threading.Thread(target=lambda: (os.read(0, 1), server.shutdown()), daemon=True).start()
        print("listening", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    _serve(sys.argv[1])
