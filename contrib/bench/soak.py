"""Mixed traffic with faults, then restarts in mid-command, against scripted models. Linux only."""

import argparse
import contextlib
import gc
import itertools
import math
import random
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median

import checkout  # noqa: F401
import restarts
import traffic
from accounts import ACTION_ID, Accounts
from cap import capped
from harness import FROUTERD, wait_until
from lab import Lab, until_ready
from report import Report
from traffic import CLIENTS, STEPS

SESSIONS = 10_000
SMALL_BOX_MIB, PEAK_MB = 128, 80
FLAT = 1.05
MOST_MISSED = 0.05
ROUTES = ("phrase", "learned", "memory", "function", "second-opinion", "upstream")

_WARM_AFTER = 14_000  # Requests. Before that the sessions and the learnt examples are still filling.
_STEPS_A_VISIT = 3
_DISTURBANCES = 20


def check(what, found, passed):
    result = {True: "ok", False: "FAILED", None: "not judged"}[passed]
    return {"Check": what, "Found": found, "Result": result}


def none_of(what, problems):
    for problem in problems[:20]:
        print(f"{what}: {problem}", file=sys.stderr)
    return check(f"No {what}", len(problems), not problems)


def complaints(box):
    return re.findall(r".*(?:Traceback|internal error|is damaged).*", box.stderr)


def run_traffic(box, accounts, steps, requests):
    """Returns resident MB through the run, as (share of the run done, MB)."""
    mix = [name for name in steps for _ in range(STEPS[name][1])]
    plan = itertools.chain(steps, itertools.cycle(random.sample(mix, len(mix))))  # One of each comes first.

    def drive(number):
        caller = traffic.Caller(box, accounts, number)
        with caller.client.http:
            for session in itertools.cycle(range(number, SESSIONS, CLIENTS)):
                if accounts.tally["requests"] >= requests or box.process.poll() is not None:
                    return
                visit = traffic.Visit(caller, f"s{session}")
                all(caller.take(next(plan), visit) for _ in range(_STEPS_A_VISIT))

    samples = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(drive, number) for number in range(CLIENTS)]
        try:
            while wait(clients, timeout=0.1).not_done:
                assert box.process.poll() is None, f"frouterd died ({box.process.returncode}):\n{box.stderr}"
                samples.append((done := accounts.tally["requests"] / requests, box.rss_mb()))
                if accounts.tally["reloads"] < math.ceil(min(done, 0.9) * min(_DISTURBANCES, requests / 100)):
                    (box.home / "logs" / "router.log").unlink(missing_ok=True)
                    box.reload()
                    accounts.count("reloads")
                    print(f"{done:.0%} of the requests, {samples[-1][1]:.1f} MB", file=sys.stderr)
        except BaseException:
            box.kill()  # That ends the clients, so that Ctrl-C need not wait for them.
            raise
    for client in clients:
        client.result()
    return samples


def children(box):
    """With zombies, and with orphans, which are known by working in its home."""
    count = 0
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((entry / "stat").read_text(errors="replace").rpartition(")")[2].split()[1])
            count += parent == box.process.pid or (entry / "cwd").readlink().is_relative_to(box.home)
    return count


def check_leaks(box, measures, at_start):
    gc.collect()  # urllib3 closes a departed client's connections only now.
    box.reload()  # It closes the models' kept connections.
    for what, measure in measures.items():
        with contextlib.suppress(AssertionError):
            wait_until(lambda what=what: measures[what]() <= at_start[what], pause_s=0.1)
        found = measure()
        yield check(f"No leaked {what}", f"{found}, from {at_start[what]}", found <= at_start[what])


def check_memory(samples, peak_mb, requests, cap):
    what = f"Memory flat: the last tenth at most {FLAT}x the fifth"
    if requests * 0.4 < _WARM_AFTER:
        yield check(what, f"needs {_WARM_AFTER / 0.4:,.0f} requests", None)
    else:
        early, late = (median(mb for done, mb in samples if at <= done < at + 0.1) for at in (0.4, 0.9))
        yield check(what, f"{early:.1f} MB, then {late:.1f} MB", late <= FLAT * early)
    passed = peak_mb < PEAK_MB if cap and cap <= SMALL_BOX_MIB else None  # A bigger box lets more in at once.
    yield check(f"Peak memory under {PEAK_MB} MB, on a small box", f"{peak_mb:.1f} MB", passed)


def long_life(box, command, accounts, options):
    until_ready(box.launch(False, command))
    time.sleep(0.2)  # For the warm-up's thread to end.
    measures = {"thread": box.threads, "descriptor": box.descriptors, "child": lambda: children(box)}
    at_start = {what: measure() for what, measure in measures.items()}
    samples = run_traffic(box, accounts, options.only or list(STEPS), options.requests)
    yield from check_leaks(box, measures, at_start)
    yield from check_memory(samples, box.peak_mb(), options.requests, options.cap)
    yield check("The deleted log is back", f"{len(box.log.splitlines())} lines", bool(box.log))
    box.stop()
    yield none_of("traceback in the long life", complaints(box))


def short_lives(box, command, accounts, options):
    signals = [signal.SIGTERM] * options.stops + [signal.SIGKILL] * options.kills
    faults, since = [], 0
    for _ in restarts.lives(box, command, accounts, random.sample(signals, len(signals))):
        faults += complaints(box) + restarts.unreadable(box.home / "state", since)
        since = time.time() - 1
    yield none_of("traceback or unreadable state file in the short lives", faults)


def check_actions(box, accounts, options):
    for kind, problems in accounts.problems(ACTION_ID.findall(" ".join(box.runs))).items():
        yield none_of("unexpected answer" if kind == "unexpected" else f"{kind} action or turn", problems)
    wanted = options.only or [*STEPS, *(f"route {route}" for route in ROUTES), "reloads"]
    yield none_of("route or fault left out", [name for name in wanted if not accounts.tally[name]])
    missed, commands = accounts.tally["commands that went upstream"], accounts.tally["commands"]
    passed = missed <= MOST_MISSED * commands if commands >= 1000 else None
    yield check(f"At most {MOST_MISSED:.0%} of commands go upstream", f"{missed} of {commands}", passed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=40_000, help="default: %(default)s")
    parser.add_argument("--stops", type=int, default=30, help="default: %(default)s")
    parser.add_argument("--kills", type=int, default=30, help="default: %(default)s")
    parser.add_argument(
        "--cap", type=int, metavar="MiB", help="limit the memory of the daemon and its scripts"
    )
    parser.add_argument("--only", nargs="+", metavar="STEP", choices=STEPS, help=", ".join(STEPS))
    options = parser.parse_args()
    if options.requests < 200:
        parser.error("it takes 200 requests to try every route and fault")

    report, accounts = Report(), Accounts()
    with Lab() as lab:
        command, cap_held = lab.enter_context(capped(options.cap)) if options.cap else (FROUTERD, None)
        lab.routing.default, lab.upstream.default = traffic.routing_model, traffic.upstream_model
        box = lab.box(traffic.tools())
        box.examples(*traffic.examples())
        box.configure(**traffic.SETTINGS)
        checks = [
            *long_life(box, command, accounts, options),
            *short_lives(box, command, accounts, options),
            *check_actions(box, accounts, options),
        ]
        cap = f"Capped at {options.cap} MiB by {cap_held()}." if options.cap else "Memory was not capped."
    print("# frouter's soak, against scripted (simulated) models")
    counts = [{"What": name, "Count": f"{count:,}"} for name, count in accounts.tally.most_common()]
    report.table("Traffic", f"{CLIENTS} clients, with half of the requests streamed.", counts)
    report.table("Checks", cap, checks)
    report.finish()
    return int(any(row["Result"] == "FAILED" for row in checks))


if __name__ == "__main__":
    sys.exit(main())
