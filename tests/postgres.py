"""A real PostgreSQL server in a folder of its own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

FOLDERS = [
    os.environ.get("FAIRTRIAL_TEST_POSTGRES", ""),
    *Path("/usr/lib/postgresql").glob("*/bin"),
]
INITDB = shutil.which("initdb", path=os.pathsep.join([*map(str, FOLDERS), os.environ["PATH"]]))


class Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="fairtrial-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "-D", "data", "-U", "tester", "-A", "trust", "--no-sync", "-E", "UTF8")
        self.control("start")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.control("stop")
        shutil.rmtree(self.folder)

    def control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        self._run(
            "pg_ctl", action, "-w", "-m", "immediate", "-D", "data", "-l", "log", "-o", options
        )

    def database(self):
        """The URL of a new one."""
        base, name = f"postgresql://tester:secret@127.0.0.1:{self.port}", f"d{uuid.uuid4().hex}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return f"{base}/{name}"

    def _run(self, program, *arguments):
        command = [Path(INITDB).resolve().with_name(program), *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )
