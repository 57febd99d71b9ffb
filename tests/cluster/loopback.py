"""A real SSH server, Slurm and PostgreSQL, which listen on this machine's loopback address only."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.waiting import kill_all, until, with_children

HOST = "loopback-cluster"
ADDRESS = "127.0.0.1"
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
PROGRAMS = {
    "openssh-server": ("sshd", "ssh-keygen"),
    "munge": ("munged", "mungekey"),
    "slurm-wlm": ("slurmctld", "slurmd", "sbatch"),
    "postgresql": ("initdb", "postgres"),
}


def missing_packages():
    return [package for package, names in PROGRAMS.items() if not all(map(_find, names))]


def _find(program):
    return shutil.which(program, path=SEARCH_PATH)


def _free_ports(count):
    sockets = [socket.create_server((ADDRESS, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def _listens(port):
    with suppress(OSError), socket.create_connection((ADDRESS, port)):
        return True


def _lines(separator, settings):
    return "".join(f"{name}{separator}{value}\n" for name, value in settings.items())


class Cluster:
    """With `home` as HOME, SSH knows it as HOST. It has the partitions `cpu` and `gpu`; the GPU is only nominal."""

    def __init__(self, folder):
        self.folder, self.home, self.user = folder, folder / "home", getpass.getuser()
        self.ssh_port, self.database_port, *self._slurm_ports = _free_ports(4)
        self._environment = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
        self._servers = {}

    def start(self):
        self._start_database()
        self._start_slurm()
        self._configure_ssh()
        self.start_ssh()
        until(lambda: _listens(self.database_port), "PostgreSQL", 60)
        until(lambda: "idle" in self.run("sinfo", check=False), "Slurm", 60, every=0.3)

    def stop(self):
        if "slurmd" in self._servers:
            self.run("scancel", "--full", "--signal=KILL", f"--user={self.user}", check=False)
        for name in reversed(list(self._servers)):
            self.kill(name)

    def run(self, program, *arguments, check=True, **options):
        command = [_find(program), *map(str, arguments)]
        done = subprocess.run(
            command, env=self._environment, cwd=self.folder, capture_output=True, text=True, **options
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def kill(self, name):
        """With its children, which for sshd are the open connections."""
        with suppress(psutil.NoSuchProcess):
            kill_all(with_children(self._servers.pop(name).pid))

    def start_ssh(self):
        self._serve("sshd", "-D", "-e", "-f", self.folder / "sshd.conf")
        until(lambda: _listens(self.ssh_port), "sshd", 60)

    def _serve(self, program, *arguments, **options):
        with (self.folder / f"{program}.log").open("a") as log:
            command = [_find(program), *map(str, arguments)]
            self._servers[program] = subprocess.Popen(
                command, env=self._environment, cwd=self.folder, stdout=log, stderr=log, **options
            )

    def _start_database(self):
        data = self.folder / "database"
        data.mkdir()
        owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if owner:
            shutil.chown(data, **owner)
        self.run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "-EUTF8", "--locale=C", data, **owner)
        self._serve("postgres", "-F", "-D", data, "-h", ADDRESS, "-p", self.database_port, "-k", data, **owner)

    def _start_slurm(self):
        folder, node = self.folder, socket.gethostname().partition(".")[0]
        self.run("mungekey", "--create", "--keyfile", folder / "munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._serve("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, "munge", 60)
        for name in ("slurm-state", "slurm-spool"):
            (folder / name).mkdir()
        settings = {
            "ClusterName": "loopback",
            "SlurmctldHost": f"{node}({ADDRESS})",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            **dict(zip(("SlurmctldPort", "SlurmdPort"), self._slurm_ports, strict=True)),
            **dict.fromkeys(("SlurmUser", "SlurmdUser"), self.user),
            **{f"{server}PidFile": folder / f"{server}.pid" for server in ("Slurmctld", "Slurmd")},
            "StateSaveLocation": folder / "slurm-state",
            "SlurmdSpoolDir": folder / "slurm-spool",
            "AuthInfo": f"socket={folder}/munge.socket",
            "ProctrackType": "proctrack/linuxproc",  # these need no control groups
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobAcctGatherFrequency": "task=1",
            "JobAcctGatherParams": "OverMemoryKill",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "DefMemPerCPU": 1000,
            "SchedulerParameters": "batch_sched_delay=0",
            "SlurmdParameters": "config_overrides",  # it claims more cores than it may have
            "EnforcePartLimits": "ALL",
            "ReturnToService": 2,
            "MailProg": shutil.which("true"),
            "GresTypes": "gpu",
            "NodeName": f"{node} NodeAddr={ADDRESS} CPUs=8 RealMemory=8000 Gres=gpu:1",
        }
        partitions = "PartitionName=cpu Nodes=ALL Default=YES\nPartitionName=gpu Nodes=ALL\n"
        (folder / "slurm.conf").write_text(_lines("=", settings) + partitions)
        (folder / "gres.conf").write_text(f"Name=gpu File={os.devnull}\n")
        for server in ("slurmctld", "slurmd"):
            self._serve(server, "-D")

    def _configure_ssh(self):
        folder, client = self.folder, self.home / ".ssh"
        client.mkdir(parents=True)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        for key in (folder / "server-key", client / "key"):
            self.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", key)
        server = {
            "ListenAddress": f"{ADDRESS}:{self.ssh_port}",
            "HostKey": folder / "server-key",
            "AuthorizedKeysFile": client / "key.pub",
            "AuthenticationMethods": "publickey",
            "StrictModes": "no",
            "PidFile": "none",
            "Subsystem": "sftp internal-sftp",
            "SetEnv": f"SLURM_CONF={folder}/slurm.conf HOME={self.home}",
        }
        (folder / "sshd.conf").write_text(_lines(" ", server))
        (client / "known_hosts").write_text(f"[{ADDRESS}]:{self.ssh_port} {(folder / 'server-key.pub').read_text()}")
        entry = {"Host": HOST, "HostName": ADDRESS, "Port": self.ssh_port, "User": self.user}
        (client / "config").write_text(_lines(" ", {**entry, "IdentityFile": client / "key"}))
