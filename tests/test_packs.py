"""The tool packs, against stand-in commands on a PATH that cannot reach the real ones."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import ROOT, ROUTE, text_of

PACKS = ROOT / "frouter" / "packs"
NAMES = ("linux", "openwrt", "plug")
HOSTILE = ["-f", "--help", "", "a b", "a;reboot", "$(reboot)", "`reboot`", "a\nb", "*", "../x", 'a"b', "a\\"]
TABLET = "aa:bb:cc:00:00:01"
LEASES = f"""\
1800000000 {TABLET} 192.168.1.20 Kids-Tablet 01:{TABLET}
0 aa:bb:cc:00:00:02 192.168.1.21 * *
duid 00:01:00:01:2c:00:00:00
1800000000 1234 fd00::20 Kids-Tablet 00:01:00:01
"""
WIRELESS = """\
wireless.default_radio0.network='lan'
wireless.default_radio0.ssid='guest'
wireless.guest.network='guest'
wireless.@wifi-iface[3].network='guest'
"""
JSONFILTER = r"""
import json, re, sys
value = json.loads(sys.argv[2])
try:
    for step in re.findall(r"[\w-]+", sys.argv[4]):
        value = value[int(step) if step.isdigit() else step]
except LookupError:
    sys.exit(1)
print(json.dumps(value).strip('"'))
"""


class FakeSystem:
    """A PATH with a few text tools, and stand-ins that record their calls."""

    def __init__(self, folder, busybox=None):
        self.folder = folder
        self.bin = folder / "bin"
        self.bin.mkdir()
        self.log = folder / "calls"
        self.log.touch()
        self.leases = folder / "leases"
        self.leases.write_text(LEASES)
        self.env = {"PATH": str(self.bin), "LEASE_FILE": str(self.leases)}
        for name in ("sh", "awk", "cat", "sed", "sort", "tr", "wget"):
            if real := busybox or shutil.which(name):
                (self.bin / name).symlink_to(real)
        for name in ("systemctl", "service", "reboot", "wifi", "ping", "ip", "ubus"):
            self.stand_in(name)
        self.stand_in("uci", WIRELESS)
        self.stand_in("nft", then=f"cat >'{folder}/ruleset'")
        self.stand_in("sudo", then='shift; exec "$@"')
        self.script("id", "echo 1000")
        self.script("jsonfilter", f'exec {shlex.join([sys.executable, "-Sc", JSONFILTER])} "$@"')
        self.script("frouter-openwrt", f"exec sh '{PACKS}/openwrt/frouter-openwrt' \"$@\"")

    def script(self, name, body):
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.bin / name).chmod(0o755)

    def stand_in(self, name, prints="", then="exit 0"):
        self.script(name, f"echo {name} \"$@\" >>'{self.log}'\nprintf %s {shlex.quote(prints)}\n{then}")

    @property
    def calls(self):
        return self.log.read_text().splitlines()

    def sh(self, *command, **env):
        return subprocess.run(
            [self.bin / "sh", *command], env=self.env | env, cwd=self.folder, capture_output=True, text=True
        )

    def run(self, tool, **arguments):
        for file in (PACKS / "_common.sh", *PACKS.glob("*/scripts/*")):
            shutil.copy(file, self.folder)
        script = self.folder / f"{tool}.sh"
        return self.sh(script, **{f"FR_ARG_{name.upper()}": value for name, value in arguments.items()})

    def reply(self, tool, **arguments):
        done = self.run(tool, **arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["reply"]

    def failure(self, tool, **arguments):
        done = self.run(tool, **arguments)
        assert done.returncode != 0 and not done.stdout
        return done.stderr


def skip_if_standalone(*shell):
    if subprocess.run([*shell, "-c", "PATH=/dev/null; command -v reboot"], capture_output=True).stdout:
        pytest.skip("this shell prefers its own applets to PATH, so it would reach the real reboot")


@pytest.fixture(params=["sh", "busybox"])
def fake(request, tmp_path):
    program = shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")
    if request.param == "sh":
        skip_if_standalone(program)
        return FakeSystem(tmp_path)
    skip_if_standalone(program, "sh")
    return FakeSystem(tmp_path, busybox=program)


def test_service_status(fake):
    assert fake.reply("service_status", name="nginx") == "nginx is running."
    fake.stand_in("systemctl", "lots of text", then="exit 3")
    assert fake.reply("service_status", name="nginx.service") == "nginx.service is not running."
    fake.stand_in("systemctl", then="exit 4")
    assert "cannot tell" in fake.failure("service_status", name="nginx")
    assert fake.calls == ["systemctl status nginx.service"] * 3


def test_services_without_systemd(fake):
    (fake.bin / "systemctl").unlink()
    assert fake.reply("service_status", name="nginx") == "nginx is running."
    assert fake.reply("service_restart", name="nginx") == "Restarted nginx."
    assert fake.calls == ["service nginx status", "sudo -n service nginx restart", "service nginx restart"]


def test_restart_reaches_only_services(fake):
    fake.reply("service_restart", name="poweroff.target")
    assert fake.calls[-1] == "systemctl restart poweroff.target.service"


def test_only_other_users_than_root_need_sudo(fake):
    fake.reply("reboot")
    fake.script("id", "echo 0")
    fake.reply("reboot")
    assert fake.calls == ["sudo -n reboot", "reboot", "reboot"]


@pytest.mark.parametrize(
    "tool", ["reboot", "service_restart", "wan_status", "guest_wifi", "pause_internet", "resume_internet"]
)
def test_a_refusal_by_sudo_is_a_failure(fake, tool):
    fake.stand_in("sudo", then="echo a password is required >&2; exit 1")
    assert "password" in fake.failure(tool, name="nginx", state="on", device="kids-tablet")


def test_temperature(fake):
    sensor = fake.folder / "temp"
    fake.env["TEMPERATURE_FILE"] = str(sensor)
    assert "no sensor" in fake.failure("cpu_temperature")
    sensor.write_text("48312\n")
    assert fake.reply("cpu_temperature") == "The CPU is at 48.3 °C."


def test_addresses(fake):
    assert fake.reply("ip_addresses") == "This box has no network address."
    fake.stand_in(
        "ip",
        "1: lo    inet 127.0.0.1/8 scope host lo\\       valid_lft forever\n"
        "2: eth0    inet 192.168.1.5/24 brd 192.168.1.255 scope global eth0\\       valid_lft forever\n"
        "2: eth0    inet6 fd00::5/64 scope global \\       valid_lft forever\n"
        "2: eth0    inet6 fe80::5/64 scope link \\       valid_lft forever\n",
    )
    assert fake.reply("ip_addresses").splitlines()[1:] == ["- eth0: 192.168.1.5", "- eth0: fd00::5"]


@pytest.mark.parametrize(
    "summary",
    [
        "3 packets transmitted, 2 received, 33% packet loss\nrtt min/avg/max/mdev = 1.0/1.5/2.0/0.5 ms",
        "3 packets transmitted, 2 packets received, 33% packet loss\nround-trip min/avg/max = 1.0/1.5/2.0 ms",
    ],
    ids=["iputils", "busybox"],
)
def test_ping(fake, summary):
    fake.stand_in("ping", summary)
    assert fake.reply("ping_host", host="nas") == "nas answered 2 of 3 pings, in 1.5 ms on average."
    assert fake.calls == ["ping -c 3 -W 2 nas"]


def test_ping_tells_silence_from_an_error(fake):
    fake.stand_in("ping", "3 packets transmitted, 0 packets received, 100% packet loss", then="exit 1")
    assert fake.reply("ping_host", host="nas") == "nas does not answer."
    fake.stand_in("ping", "ping: bad address 'nas'", then="exit 1")
    assert "bad address" in fake.failure("ping_host", host="nas")


@pytest.mark.parametrize(
    "tool", ["service_status", "service_restart", "ping_host", "pause_internet", "resume_internet"]
)
def test_a_hostile_name_runs_nothing(fake, tool):
    for text in HOSTILE:
        assert fake.failure(tool, name=text, host=text, device=text) == f"not a valid name: {text}\n"
    assert fake.calls == []


def test_connected_devices(fake):
    assert fake.reply("connected_devices").splitlines()[1:] == [
        "- aa:bb:cc:00:00:02 (192.168.1.21)",
        "- Kids-Tablet (192.168.1.20)",
    ]
    fake.leases.write_text("")
    assert fake.reply("connected_devices") == "No device holds a DHCP lease."
    fake.leases.unlink()
    assert "leases" in fake.failure("connected_devices")


def test_any_device_name_gives_valid_json(fake):
    name = '","error":"\\n$(reboot)%s平板\\'
    fake.leases.write_text(f"0 {TABLET} 192.168.1.20 \x1b{name} *\n", encoding="utf-8")
    assert fake.reply("connected_devices").splitlines()[1:] == [f"- {name} (192.168.1.20)"]
    assert fake.calls == []


@pytest.mark.parametrize(
    ("status", "reply"),
    [
        ({"up": True, "ipv4-address": [{"address": "203.0.113.7"}]}, "up, with address 203.0.113.7"),
        ({"up": True, "ipv4-address": []}, "up"),
        ({"up": False}, "down"),
    ],
)
def test_wan_status(fake, status, reply):
    fake.stand_in("ubus", json.dumps(status))
    assert fake.reply("wan_status") == f"The WAN link is {reply}."
    assert fake.calls[-1] == "ubus call network.interface.wan status"


@pytest.mark.parametrize(("state", "disabled"), [("on", 0), ("off", 1)])
def test_guest_wifi_changes_every_guest_interface_and_no_other(fake, state, disabled):
    assert fake.reply("guest_wifi", state=state) == f"Guest Wi-Fi is {state}."
    assert fake.calls[2:] == [
        f"uci set wireless.guest.disabled={disabled}",
        f"uci set wireless.@wifi-iface[3].disabled={disabled}",
        "uci commit wireless",
        "wifi reload",
    ]


def test_guest_wifi_needs_a_guest_network(fake):
    fake.stand_in("uci", "wireless.default_radio0.network='lan'\n")
    assert "named guest" in fake.failure("guest_wifi", state="off")
    assert fake.calls[-1] == "uci show wireless"


@pytest.mark.parametrize("device", ["kids-tablet", "192.168.1.20", TABLET.upper()])
def test_pause_and_resume(fake, device):
    for tool, verb in (("pause_internet", "add"), ("resume_internet", "delete")):
        assert device in fake.reply(tool, device=device)
        ruleset = (fake.folder / "ruleset").read_text()
        assert ruleset.endswith(f"{verb} element inet frouter paused {{ {TABLET} }}\n")


def test_a_device_whose_lease_has_ended_is_resumed_by_its_mac(fake):
    fake.leases.write_text("")
    assert "MAC address" in fake.failure("resume_internet", device="kids-tablet")
    fake.reply("resume_internet", device=TABLET.upper())
    assert (
        (fake.folder / "ruleset").read_text().endswith(f"delete element inet frouter paused {{ {TABLET} }}\n")
    )


def test_pause_needs_a_known_device(fake):
    assert "no device called kids" in fake.failure("pause_internet", device="kids")
    assert fake.calls == []


def test_the_root_script_checks_its_own_arguments(fake):
    macs = [*HOSTILE, f"{TABLET} }}; flush ruleset", f"{TABLET}\n{TABLET}"]
    for arguments in [[], ["wan", "x"], ["guest-"], ["pause"], *(["pause", mac] for mac in macs)]:
        assert fake.sh(PACKS / "openwrt/frouter-openwrt", *arguments).returncode == 1
    assert fake.calls == []


@pytest.fixture
def plug(fake):
    class Tasmota(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.answer)

    if not (fake.bin / "wget").exists():
        pytest.skip("wget is not installed")
    with HTTPServer(("127.0.0.1", 0), Tasmota) as server:
        server.paths, server.status, server.answer = [], 200, b'{"POWER":"ON"}'
        fake.env["PLUG_URL"] = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_plug(fake, plug):
    assert fake.reply("plug", action="on") == "The plug is on."
    plug.answer = b'{"POWER":"OFF"}'
    assert fake.reply("plug", action="off") == fake.reply("plug", action="status") == "The plug is off."
    assert plug.paths == ["/cm?cmnd=Power%20on", "/cm?cmnd=Power%20off", "/cm?cmnd=Power"]


def test_plug_failures(fake, plug):
    assert "action must be" in fake.failure("plug", action="on;Reset 1")
    assert plug.paths == []
    plug.answer = b'{"WARNING":"Need user=<username>&password=<password>"}'
    assert "Need user" in fake.failure("plug", action="on")
    plug.status = 500
    assert "does not answer" in fake.failure("plug", action="on")
    del fake.env["PLUG_URL"]
    assert "set PLUG_URL" in fake.failure("plug", action="on")


@pytest.fixture
def packed(box, fake, plug):
    """A daemon with no models, and the starter tools and every pack added as the manual says."""
    assert box.cli("init", "--listen-port", 0).returncode == 0
    for name in NAMES:
        assert box.cli("add", name).returncode == 0
    (box.home / "temp").write_text("48000\n")
    fake.stand_in("ping", "3 packets transmitted, 0 received")
    fake.stand_in("ubus", '{"up": true}')
    box.environment |= fake.env | {"TEMPERATURE_FILE": "temp"}
    return box.launch(wait_for_model=False)


@pytest.mark.parametrize("fake", ["sh"], indirect=True)
def test_each_example_in_the_manual_works_through_the_daemon(packed, fake):
    manual = (ROOT / "docs" / "packs.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\|[^|]*\| `(\w+)` \| (.+?) \|( yes)? \|( yes)? \|$", manual)
    assert {row[0] for row in rows} == {script.stem for script in PACKS.glob("*/scripts/[!_]*.sh")}

    for tool, say, asks_first, needs_root in rows:
        fake.log.write_text("")
        response = packed.chat(say, session=tool)
        assert response.headers[ROUTE] == "phrase", say
        if asks_first:
            assert tool.replace("_", " ") in text_of(response) and fake.calls == []
            response = packed.chat("yes", session=tool)
        (result,) = packed.get("/v1/tool_history?limit=1").json()["entries"][0]["tool_results"]
        assert text_of(response) == json.loads(result["result"])["reply"], say
        assert result["name"] == tool
        assert any(call.startswith("sudo") for call in fake.calls) == bool(needs_root)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_add_lists_the_packs_and_refuses_another_name(box):
    listed = box.cli("add").stdout.splitlines()
    assert [line.split()[0] for line in listed] == [*NAMES, "starter"]
    refused = box.cli("add", "../starter")
    assert refused.returncode == 2 and "choose from linux" in refused.stderr


def test_add_follows_the_config_and_changes_nothing_the_second_time(box):
    places = {"functions_file": "a/tools.jsonl", "scripts_dir": "b/bin", "examples_file": "c/said.jsonl"}
    box.config_file.write_text(json.dumps(places))
    told = box.cli("add", "openwrt").stdout
    assert "Added 5 tools" in told and f"cp {box.home}/packs/openwrt/sudoers /etc/sudoers.d" in told
    assert sorted(os.listdir(box.home / "packs/openwrt")) == ["frouter-openwrt", "sudoers"]
    assert all((box.home / place).exists() for place in places.values())
    assert box.cli("check", "--offline").returncode == 0
    before = snapshot(box.home)
    assert "Added 0 tools and 0 examples" in box.cli("add", "openwrt").stdout
    assert snapshot(box.home) == before


def test_add_leaves_the_owners_tools_scripts_and_lines_alone(box):
    box.tool("reboot", None)
    box.configure(api_keys=["${NOT_IN_THIS_SHELL}"])
    (box.home / "scripts/ping_host.py").write_text("#!/usr/bin/env python3")
    (box.home / "scripts/_common.sh").write_text("mine")
    (box.home / "examples.jsonl").write_bytes(b'{ "say": "Check the CPU temperature!", "calls": [] }')
    before = snapshot(box.home)
    told = box.cli("add", "linux").stdout
    assert "left out reboot" in told and "left out ping_host" in told and "Added 4 tools" in told
    after = snapshot(box.home)
    assert all(after[file].startswith(content) for file, content in before.items())
    assert not {"reboot.sh", "ping_host.sh"} & set(os.listdir(box.home / "scripts"))
    lines = list(map(json.loads, after[box.home / "examples.jsonl"].splitlines()))
    called = {call["name"] for line in lines for call in line["calls"]}
    assert called == {"service_status", "service_restart", "cpu_temperature", "ip_addresses"}
    assert "check the CPU temperature" not in [line["say"] for line in lines]


def test_add_brings_examples_to_tools_that_were_copied_by_hand(box):
    box.cli("init")
    shipped = (box.home / "examples.jsonl").read_bytes()
    (box.home / "examples.jsonl").unlink()
    assert "Added 0 tools" in box.cli("add", "starter").stdout
    assert (box.home / "examples.jsonl").read_bytes() == shipped


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_what_root_adds_belongs_to_the_homes_owner(box):
    box.cli("init")
    for file in (box.home, *box.home.rglob("*")):
        os.chown(file, 12345, 12345)
    box.cli("add", "linux")
    assert {file.stat().st_uid for file in box.home.rglob("*")} == {12345}
    assert {file.stat().st_mode & 0o777 for file in snapshot(box.home)} == {0o600}
