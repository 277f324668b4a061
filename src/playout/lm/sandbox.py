"""Runs a generated Python program under bubblewrap, or not at all.

The program sees the system's libraries and this Python, read-only, and a small scratch folder. It
has no network, no home folder, no variables, and no second process to take it past its caps.
"""

import errno
import os
import platform
import secrets
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from playout.errors import PlayoutError

SCRATCH_BYTES = 2**26
SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
# For each processor: its audit code, `clone`, and the calls that make processes, namespaces, or
# memory that the cap does not count (fork, vfork, unshare, shmget, msgget, memfd_create).
CALLS = {
    "x86_64": (0xC000003E, 56, (57, 58, 272, 29, 68, 319)),
    "aarch64": (0xC00000B7, 220, (97, 194, 186, 279)),
}
CLONE3, CLONE_THREAD = 435, 0x10000
# A pass is the secret in the report, so a program that exits early with status 0 has failed.
RUNNER = """
import os, resource, sys
def main(report, memory, secret, program):
    for kind, most in (("AS", memory), ("FSIZE", 2**26), ("NOFILE", 64), ("CORE", 0)):
        resource.setrlimit(getattr(resource, "RLIMIT_" + kind), (most, most))
    write, leave = os.write, os._exit
    module = sys.modules["program"] = type(sys)("program")
    exec(compile(program, "program.py", "exec"), vars(module))
    write(report, secret.encode())
    leave(0)
main(int(sys.argv[1]), int(sys.argv[2]), *sys.stdin.buffer.read().decode().split(" ", 1))
"""


class Sandbox:
    def __init__(self, seconds: float, megabytes: int) -> None:
        self.seconds, self.megabytes = seconds, megabytes
        refusal = "The tests reward runs generated programs, and so needs a sandbox"
        if sys.platform != "linux" or platform.machine() not in CALLS or not shutil.which("bwrap"):
            raise PlayoutError(f"{refusal}: bubblewrap 0.7 or later, on Linux. Install that.")
        with tempfile.TemporaryFile() as errors:
            if not self._run("pass", 60, errors.fileno()):
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip()
                raise PlayoutError(
                    f"{refusal}, but bubblewrap fails here: {cause}\nIt must be 0.7 or later, and "
                    "allowed to make user namespaces, which AppArmor or a container may forbid."
                )

    def passes(self, program: str) -> bool:
        """Whether it runs to its end, within the caps."""
        return self._run(program, self.seconds, subprocess.DEVNULL)

    def _run(self, program: str, seconds: float, errors: int) -> bool:
        secret = secrets.token_hex()
        with tempfile.TemporaryFile() as rules, tempfile.TemporaryFile() as report:
            rules.write(_rules())
            rules.seek(0)
            files = rules.fileno(), report.fileno()
            try:
                subprocess.run(
                    self._command(*files),
                    input=f"{secret} {program}".encode(errors="replace"),
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    pass_fds=files,
                    timeout=seconds,
                    start_new_session=True,  # or Ctrl-C would be taken for a failed test
                )
            except subprocess.TimeoutExpired:
                return False
            return os.pread(report.fileno(), len(secret), 0) == secret.encode()

    def _command(self, rules: int, report: int) -> list[str]:
        visible = [*SYSTEM, *_python_files()]
        command = f"""bwrap --unshare-all --die-with-parent --new-session --cap-drop ALL --clearenv
            --setenv OMP_NUM_THREADS 1 --setenv OPENBLAS_NUM_THREADS 1 --seccomp {rules}
            --dev /dev --remount-ro /dev --size {SCRATCH_BYTES} --tmpfs /tmp --chdir /tmp""".split()
        command += [word for path in visible for word in ("--ro-bind-try", path, path)]
        command += ["--remount-ro", "/", sys.executable, "-I", "-c", RUNNER]
        return [*command, str(report), str(self.megabytes * 2**20)]


def _python_files() -> list[str]:
    """Not whole prefixes: one may be a home or a project's folder."""
    real = Path(sys.executable).resolve().parents[1]
    prefixes = dict.fromkeys([real, Path(sys.base_prefix), Path(sys.prefix)])
    parts = ("bin", "lib", "lib64", "pyvenv.cfg")
    paths = [prefix / part for prefix in prefixes for part in parts]
    link = Path(sys.executable)
    while link.is_symlink():  # each step on the way to the real one must be there
        link = Path(os.path.normpath(link.parent / link.readlink()))
        paths += [] if any(map(link.is_relative_to, [*map(str, paths), *SYSTEM])) else [link]
    return [str(path) for path in paths if not path.is_relative_to("/usr")]


def _rules() -> bytes:
    """A seccomp program. Each rule is (operation, jump if true, jump if false, operand)."""
    audit, clone, refused = CALLS[platform.machine()]
    load, equals, at_least, has_bits, answer = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, refuse = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x50000 | errno.ENOSYS)
    rules = [(load, 0, 0, 4), (equals, 1, 0, audit), refuse, (load, 0, 0, 0)]
    rules += [(at_least, 0, 1, 0x40000000), refuse]  # the x32 numbering of the same calls
    for number in (*refused, CLONE3):
        rules += [(equals, 0, 1, number), refuse]
    rules += [
        (equals, 0, 3, clone),
        (load, 0, 0, 16),
        (has_bits, 1, 0, CLONE_THREAD),
        refuse,
        allow,
    ]
    return b"".join(struct.pack("HBBI", *rule) for rule in rules)
