"""A real PostgreSQL server and a real PgBouncer, each in a folder of its own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg

FOLDERS = [
    os.environ.get("FAIRTRIAL_TEST_POSTGRES", ""),
    *Path("/usr/lib/postgresql").glob("*/bin"),
]
INITDB = shutil.which("initdb", path=os.pathsep.join([*map(str, FOLDERS), os.environ["PATH"]]))
PGBOUNCER = shutil.which("pgbouncer", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))

POOLER_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="fairtrial-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = free_port()
        self.url = f"postgresql://tester:secret@127.0.0.1:{self.port}"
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
        name = f"d{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    def _run(self, program, *arguments):
        command = [Path(INITDB).resolve().with_name(program), *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )


class Pooler:
    """PgBouncer in transaction mode, which hands out its server connections in turn."""

    def __init__(self, server):
        self.server, self.port = server, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="fairtrial-pgbouncer-"))
        settings = POOLER_SETTINGS.format(server_port=server.port, port=self.port)
        (self.folder / "settings.ini").write_text(settings)
        (self.folder / "users").write_text('"tester" "secret"\n')
        if server.user:
            shutil.chown(self.folder, server.user)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        command = [PGBOUNCER, "--quiet", "settings.ini"]
        self.process = subprocess.Popen(command, cwd=self.folder, user=self.server.user)
        while True:
            assert self.process.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def database(self):
        """The URL of a new one, through the pooler."""
        return self.server.database().replace(f":{self.server.port}/", f":{self.port}/")
