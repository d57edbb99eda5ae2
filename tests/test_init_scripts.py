"""runit and SysV run the real daemon. procd runs against stubs; systemd and OpenRC are only checked."""

import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
from harness import ROOT, wait_until

INIT = ROOT / "contrib" / "init"
IS_ROOT = os.geteuid() == 0
KEY = "key-from-the-env-file"


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or pytest.skip(
        f"{name} is not installed"
    )


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=40)


class Site:
    """What the manual has a user set up, in one temporary folder."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "config.json"
        self.daemon = folder / "frouterd"
        self.variables = {
            "RUN_AS": pwd.getpwuid(os.geteuid()).pw_name,
            "DAEMON": self.daemon,
            "CONFIG": self.config,
            **{name: folder / name for name in ("ENV_FILE", "PID_FILE", "LOG_FILE", "LOG_DIR", "RAM_DIR")},
        }
        self.variables["ENV_FILE"].write_text(f"# A comment.\nKEY='{KEY}'\n")
        self.set_daemon(f'exec "{sys.executable}" "{ROOT}/frouterd.py" "$@"')
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.configure("${KEY}")
        (folder / "functions.jsonl").touch()

    def set_daemon(self, body):
        self.daemon.write_text(f"#!/bin/sh\n{body}\n")
        self.daemon.chmod(0o755)

    def configure(self, key):
        self.config.write_text(json.dumps({"listen_port": self.port, "api_keys": [key]}))

    def install(self, system):
        """Copy a system's files, with the variables at their tops pointing here."""
        copy = shutil.copytree(INIT / system, self.folder / system)
        for file in filter(Path.is_file, copy.rglob("*")):
            text = file.read_text()
            for name, value in self.variables.items():
                text = re.sub(rf"(?m)^{name}=.*", f"{name}='{value}'", text)
            # Only root can set groups, even to its own.
            file.write_text(text if IS_ROOT else text.replace('chpst -u "$RUN_AS"', "chpst"))
        return copy / "frouter"

    def accepts(self, key):
        with requests.Session() as http, suppress(requests.ConnectionError):
            http.trust_env = False
            url = f"http://127.0.0.1:{self.port}/v1/models"
            return http.get(url, headers={"Authorization": f"Bearer {key}"}, timeout=5).ok
        return False


@pytest.fixture
def site():
    with tempfile.TemporaryDirectory() as folder:  # Unlike tmp_path, it can be opened to another user.
        yield Site(Path(folder))


@contextmanager
def supervised(service):
    runsv = subprocess.Popen([program("runsv"), service], start_new_session=True)
    try:
        yield
    finally:
        os.killpg(runsv.pid, signal.SIGKILL)
        runsv.wait()


@contextmanager
def sysv(site):
    if "--notify-await" not in run(program("start-stop-daemon"), "--help").stdout:
        pytest.skip("start-stop-daemon is not dpkg's")
    script = site.install("sysv")
    try:
        yield lambda action: run(script, action)
    finally:
        run(script, "stop")


def test_runit_starts_reloads_respawns_and_stops(site):
    service = site.install("runit")
    pid_file = service / "supervise" / "pid"
    with supervised(service):
        wait_until(lambda: site.accepts(KEY))
        pid = pid_file.read_text()

        site.configure("second-key")
        run("sv", "reload", service)
        wait_until(lambda: site.accepts("second-key"))
        assert pid_file.read_text() == pid

        run("sv", "kill", service)
        wait_until(lambda: pid_file.read_text() not in ("", pid) and site.accepts("second-key"))

        assert run("sv", "stop", service).returncode == 0
        assert not site.accepts("second-key")


def test_runit_logs_a_config_error_and_waits(site):
    site.configure("${MISSING}")
    service = site.install("runit")
    log = site.variables["LOG_DIR"] / "current"
    with supervised(service):
        wait_until(lambda: log.exists() and "MISSING" in log.read_text())
        wait_until(lambda: re.match(r"down: \S+ \d+s, normally up;", run("sv", "status", service).stdout))
        site.configure("${KEY}")
        run("sv", "up", service)
        wait_until(lambda: site.accepts(KEY))


def test_sysv_starts_reloads_and_stops(site):
    pid_file = site.variables["PID_FILE"]
    with sysv(site) as service:
        assert service("status").returncode == 3
        assert service("reload").returncode == 7
        assert service("start").returncode == 0
        assert site.accepts(KEY), "start returns only once the daemon is ready"
        pid = pid_file.read_text()
        assert service("start").returncode == service("status").returncode == 0

        site.configure("${MISSING}")
        for action in ("reload", "restart"):
            refused = service(action)
            assert refused.returncode == 6 and "MISSING" in refused.stderr
        assert site.accepts(KEY)

        site.configure("second-key")
        assert service("reload").returncode == 0
        wait_until(lambda: site.accepts("second-key"))
        assert pid_file.read_text() == pid

        assert service("stop").returncode == 0
        assert service("status").returncode == 3
        assert not site.accepts("second-key")


@pytest.mark.skipif(not IS_ROOT, reason="only root can become another user")
@pytest.mark.parametrize("system", ["runit", "sysv"])
def test_the_daemon_is_unprivileged_yet_gets_the_keys(site, system):
    seen = site.folder / "seen"
    seen.touch()
    shutil.chown(seen, "nobody")
    site.folder.chmod(0o755)
    site.variables["ENV_FILE"].chmod(0o600)
    site.variables["RUN_AS"] = "nobody"
    site.set_daemon(f'echo "$(id -un) $HOME $KEY $1" >>{seen}')
    if system == "runit":
        with supervised(site.install("runit")):
            wait_until(seen.read_text)
    else:
        program("start-stop-daemon")
        script = site.install("sysv")
        script.write_text(script.read_text().replace("--notify-await", ""))  # The stand-in never notifies.
        run(script, "start")
        wait_until(lambda: "--config" in seen.read_text())
    assert {line.rpartition(" ")[0] for line in seen.read_text().splitlines()} == {
        f"nobody {site.folder} {KEY}"
    }


@pytest.mark.parametrize("shell", ["sh", "busybox"])
def test_procd_against_stubs(site, shell):
    site.variables["ENV_FILE"].write_text("#OFF=1\nKEY='a \"b\" $(c)'\n\nURL=http://plug/?a=1\n")
    names = ("open_instance", "close_instance", "set_param", "append_param", "send_signal")
    stubs = "".join(f"procd_{name}() {{ printf '%s|' {name} \"$@\"; echo; }}\n" for name in names)
    command = [program(shell), "sh"] if shell == "busybox" else [shell]
    done = run(*command, "-ec", f"{stubs}. {site.install('procd')}; start_service; reload_service")
    assert done.stdout.splitlines() == [
        "open_instance|",
        f"set_param|command|{site.daemon}|--config|{site.config}|",
        f"set_param|user|{site.variables['RUN_AS']}|",
        f"set_param|env|HOME={site.folder}|",
        'append_param|env|KEY=a "b" $(c)|',
        "append_param|env|URL=http://plug/?a=1|",
        "set_param|respawn|3600|10|10|",
        "set_param|stderr|1|",
        "close_instance|",
        "send_signal|frouter|*|HUP|",
    ]
    assert site.variables["RAM_DIR"].is_dir()


def test_systemd_accepts_the_unit(site):
    unit = site.folder / "frouter.service"
    text = (INIT / "systemd" / unit.name).read_text().replace("/usr/local/bin/frouterd", str(site.daemon))
    unit.write_text(re.sub(r"(?m)^#(?=\w+=)", "", text))  # The optional settings too.
    # Without the flag, a misspelt key still exits 0.
    done = run(program("systemd-analyze"), "verify", "--recursive-errors=no", unit)
    assert done.returncode == 0, done.stderr


def test_shell_files_pass_shellcheck():
    scripts = [*INIT.rglob("*"), *ROOT.glob("frouter/packs/**/*"), *ROOT.glob("frouter/starter/scripts/*")]
    scripts = [s for s in scripts if s.is_file() and (s.suffix == ".sh" or s.read_bytes().startswith(b"#!"))]
    assert INIT / "openrc" / "frouter" in scripts
    done = subprocess.run([program("shellcheck"), "-x", *scripts], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
