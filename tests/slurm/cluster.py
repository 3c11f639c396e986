"""A real SLURM of two nodes in one folder, on loopback. Each node declares eight stand-in GPUs."""

import getpass
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.job import free_port

NODES = ("127.0.0.1", "127.0.0.2")  # named by address, so that the first is the rendezvous host
PATH = f"{os.environ['PATH']}:/usr/sbin"


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)


def configuration(folder):
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmUser": getpass.getuser(),
        "SlurmdUser": getpass.getuser(),
        "AuthInfo": f"socket={folder}/munge.socket,cred_expire=5",  # a requeued job waits this long
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": f"{folder}/%n",
        "SlurmctldPidFile": f"{folder}/controller.pid",
        "SlurmdPidFile": f"{folder}/%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "GresTypes": "gpu",
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    for node in NODES:
        resources = "CPUs=128 RealMemory=2000000 Gres=gpu:8"
        lines.append(f"NodeName={node} NodeAddr=127.0.0.1 Port={free_port()} {resources}")
    lines.append("PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime=60")
    lines.append("PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF")
    return "\n".join(lines) + "\n"


class Slurm:
    def __init__(self, folder: Path):
        self.env = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}

    def __call__(self, *words, cwd=None):
        return subprocess.check_output(
            list(map(str, words)), env=self.env, cwd=cwd, text=True
        ).strip()

    def show(self, job):
        fields = (word.partition("=") for word in self("scontrol", "show", "job", job).split())
        return {name: value for name, _, value in fields}

    def ended(self, job, seconds=300):
        wait_for(
            lambda: self.show(job)["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"),
            seconds,
        )
        return self.show(job)


@contextmanager
def running(folder: Path):
    slurm = Slurm(folder)
    folder.chmod(0o755)
    (folder / "slurm.conf").write_text(configuration(folder))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-7]\n")
    for number in range(8):
        (folder / f"gpu{number}").touch()
    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def daemon(*words):
            process = subprocess.Popen(words, env=slurm.env, stdout=log, stderr=log, cwd=folder)
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)

        slurm("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        daemon("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, 30)
        daemon("slurmctld", "-D", "-c")
        for node in NODES:
            (folder / node).mkdir()
            daemon("slurmd", "-D", "-N", node)
        wait_for(lambda: slurm("sinfo", "-h", "-p", "low", "-t", "idle", "-o", "%D") == "2", 60)
        yield slurm
