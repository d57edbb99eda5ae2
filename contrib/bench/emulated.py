"""The zipapp on another CPU's Python and BusyBox, under qemu-user and a cap of 128 MiB.

ROOT is a folder into which `dpkg -x` has unpacked that architecture's python3.11 and busybox, with what they
depend on. Run `python3.11 -m compileall` on its standard library. The memory includes qemu's own.
"""

import argparse
import shutil
import subprocess
import time
from pathlib import Path

import checkout  # noqa: F401
import workloads
from cap import capped
from harness import FROUTERD, ROOT, ROUTE, text_of
from lab import Lab, until_ready

REPEATS = 20


def use_busybox(box, qemu, root):
    """Without binfmt, a foreign program needs a native script that starts qemu."""
    busybox, folder = [*qemu, f"{root}/bin/busybox"], box.home / "bin"
    folder.mkdir()
    for name in subprocess.check_output([*busybox, "--list"], text=True).split():
        (folder / name).write_text(f'#!/bin/sh\nexec {" ".join(busybox)} {name} "$@"\n')
        (folder / name).chmod(0o755)
    for script in box.home.glob("scripts/*"):
        script.write_text(script.read_text().replace("#!/bin/sh", f"#!{folder}/sh"))
    box.environment["PATH"] = str(folder)


def show(box, what, wall_s, cpu_s):
    print(f"{what:36} {wall_s * 1000:7.0f} ms {cpu_s * 1000:7.0f} ms of CPU, peak {box.peak_mb():.0f} MB")


def start(box, what, command):
    box.stop()
    began = time.monotonic()
    box.launch(False, command)
    show(box, f"{what}: listening", time.monotonic() - began, box.cpu_s())
    until_ready(box)
    show(box, f"{what}: ready", time.monotonic() - began, box.cpu_s())


def ask(box, route, said, **options):
    """The CPU time is the daemon's, without its script's."""
    for what, count in (("first", 1), ("later", REPEATS)):
        began, cpu_s = time.monotonic(), box.cpu_s()
        for _ in range(count):
            answer = box.chat(said, **options)
            assert text_of(answer) and answer.headers[ROUTE] == route, answer.headers
        show(box, f"{route}, {what}", (time.monotonic() - began) / count, (box.cpu_s() - cpu_s) / count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qemu", type=shutil.which, help="such as qemu-arm-static")
    parser.add_argument("root", type=Path, metavar="ROOT")
    parser.add_argument("zipapp", type=Path)
    options = parser.parse_args()
    qemu = [options.qemu, "-L", str(root := options.root.resolve())]
    with capped(128) as (native, cap), Lab() as lab:
        command = [*native[: -len(FROUTERD)], *qemu, root / "usr/bin/python3.11", options.zipapp]
        lab.upstream.default = "12345678" * 500  # An event for every eight characters.

        box = lab.box([])
        box.configure(routing=None)
        starter = ROOT / "frouter" / "starter"
        shutil.copytree(starter, box.home, ignore=shutil.ignore_patterns("config.json"), dirs_exist_ok=True)
        use_busybox(box, qemu, root)
        start(box, "starter", command)
        ask(box, "phrase", "how much disk space is free?")
        ask(box, "learned", "am I running out of disk space?")
        ask(box, "upstream", workloads.QUESTION, stream=True)
        start(box, "restart", command)
        box.stop()

        box = lab.box(workloads.tools(10))
        box.examples(*workloads.examples(10, 1000))
        box.configure(routing=None)
        use_busybox(box, qemu, root)
        start(box, "1,000 examples", command)
        ask(box, "learned", workloads.message("learned", 100_000))
        start(box, "restart", command)
        print(f"The cap was {cap()}.")


if __name__ == "__main__":
    main()
