"""Mixed traffic with faults, then random `kill -9`s, against scripted models on loopback. Linux only."""

import argparse
import math
import re
import signal
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import checkout  # noqa: F401
import kills
import servers
import traffic
from accounts import Accounts
from report import Report, hardware
from servers import Server, eventually

from frouter.net.transport import POOL_SIZE

CLIENTS = 64
SESSIONS = 10_000
PEAK_MB = 128
FLAT = 1.1
MOST_MISSED = 0.05
ROUTES = ("phrase", "memory", "function", "upstream")
_WARM_AFTER = 2000  # Requests. Before that the pools and the stores are still filling.
_DISTURBANCES = 20
_SETTLE_S = 10


def check(what, found, passed):
    return {
        "Check": what,
        "Found": found,
        "Result": {True: "ok", False: "FAILED", None: "not judged"}[passed],
    }


def none_of(what, problems):
    return check(f"No {what}", f"{len(problems)}, such as {problems[0]}" if problems else 0, not problems)


def reload(server):
    before = server.output.count("reloaded")
    server.process.send_signal(signal.SIGHUP)
    return eventually(lambda: server.output.count("reloaded") > before, _SETTLE_S)


def run_traffic(server, plan, requests):
    """Returns resident MB through the run, as (share of the run done, MB)."""
    accounts, samples, disturbed = plan.accounts, [], 0
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [
            pool.submit(plan.drive, server, range(n, SESSIONS, CLIENTS), requests) for n in range(CLIENTS)
        ]
        try:
            while wait(clients, timeout=0.1).not_done and server.process.poll() is None:
                done = accounts.tally["requests"] / requests
                samples.append((done, server.rss_mb()))
                if disturbed < (due := math.ceil(min(done, 0.9) * _DISTURBANCES)):
                    disturbed = due
                    (server.home / "logs" / "router.log").unlink(missing_ok=True)
                    accounts.count("deleted logs")
                    if reload(server):
                        accounts.count("reloads")
                    else:
                        accounts.problem("unexpected", "HUP brought no reload")
                    print(f"{done:.0%} of the requests, {samples[-1][1]:.1f} MB", file=sys.stderr)
        except BaseException:
            server.kill()  # That ends the clients, so that Ctrl-C need not wait for them.
            raise
    for client in clients:
        client.result()
    if server.process.poll() is not None:
        raise SystemExit(f"frouterd died:\n{server.output}")
    return samples


def check_actions(plan):
    tally, runs = plan.accounts.tally, (plan.home / "runs").read_text().split()
    names = {"unexpected": "unexpected answer"}
    for kind, problems in plan.accounts.problems(runs).items():
        yield none_of(names.get(kind, f"{kind} action or turn"), problems)
    wanted = [*traffic.STEPS, *(f"route {route}" for route in ROUTES), "reloads"]
    yield none_of("route or fault left out", [name for name in wanted if not tally[name]])
    missed, commands = tally["commands missed"], tally["commands for the model"]
    what = f"At most {MOST_MISSED:.0%} of sound commands go upstream"
    yield check(
        what, f"{missed:,} of {commands:,}", missed <= MOST_MISSED * commands if commands >= 1000 else None
    )


def check_leaks(server, at_start):
    def settles(what, measure, most):
        passed = eventually(lambda: measure(server) <= most, _SETTLE_S)
        return check(what, f"{measure(server)}, of at most {most}", passed)

    yield settles("No leaked thread", Server.threads, at_start["threads"])
    yield settles("No leaked child", Server.children, 0)
    pooled = at_start["descriptors"] + 2 * POOL_SIZE
    yield settles("No leaked descriptor, with the models' pools open", Server.descriptors, pooled)
    reload(server)
    yield settles(
        "No leaked descriptor, once a reload has closed them", Server.descriptors, at_start["descriptors"]
    )


def check_memory(samples, peak_mb, requests):
    what = f"Memory flat: the last tenth at most {FLAT}x the second"
    if requests / 10 < _WARM_AFTER:
        yield check(what, f"needs {10 * _WARM_AFTER:,} requests", None)
    else:
        early, late = (
            statistics.median(mb for done, mb in samples if at <= done < at + 0.1) for at in (0.1, 0.9)
        )
        yield check(what, f"{early:.1f} MB, then {late:.1f} MB", late <= FLAT * early)
    yield check(f"Peak memory under {PEAK_MB} MB", f"{peak_mb:.1f} MB", peak_mb < PEAK_MB)


def soak(plan, models, requests):
    with servers.frouter(plan.home, models, **traffic.SETTINGS) as server:
        with server.client() as client:
            eventually(lambda: client.get("/ready").status == 200, _SETTLE_S)
        time.sleep(0.2)  # For the threads of that connection and of the warm-up to end.
        at_start = {"threads": server.threads(), "descriptors": server.descriptors()}
        samples = run_traffic(server, plan, requests)
        yield from check_actions(plan)
        yield from check_leaks(server, at_start)
        yield from check_memory(samples, server.peak_mb(), requests)
        is_back = (plan.home / "logs" / "router.log").exists()
        yield check("The deleted log is back", "yes" if is_back else "no", is_back)


def kill(plan, models, count):
    state = kills.StateReader(plan.home / "state")
    unreadable, served = state.unreadable(), 0
    for _ in range(count):
        served += kills.kill_under_load(plan.home, models, plan.serials)
        unreadable += state.unreadable()
    yield check("It serves after each kill", f"{served} of {count}", served == count)
    yield none_of(f"unreadable state file, of {state.versions:,} read", unreadable)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--kills", type=int, default=200, help="default: %(default)s")
    options = parser.parse_args()
    if options.requests < 100 or options.kills < 0:
        parser.error("it takes 100 requests to try every route and fault, and kills cannot be negative")

    servers.exit_on_term()
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="frouter-soak-") as folder:
        home = Path(folder).resolve() / "home"
        home.mkdir()
        servers.write_tools(home, traffic.tools(home))
        plan = traffic.Traffic(home, Accounts())
        with servers.Models(home.parent) as models:
            checks = [*soak(plan, models, options.requests), *kill(plan, models, options.kills)]
        complaints = re.findall(r".*(?:Traceback|internal error|is damaged).*", (home / "output").read_text())
        checks.append(none_of("traceback or damaged file in the daemon's output", complaints))

    print("# frouter's soak, against scripted (simulated) models")
    report, tally = Report(), plan.accounts.tally
    note = f"{CLIENTS} clients in {len(plan.sessions):,} sessions, half of the requests streamed."
    report.table("Traffic", note, [{"What": name, "Count": f"{n:,}"} for name, n in tally.most_common()])
    report.table("Checks", f"After the traffic and {options.kills} kills.", checks)
    print(f"\nHardware: {hardware()}\nThe run took {time.monotonic() - started:.0f} s.")
    return int(any(row["Result"] == "FAILED" for row in checks))


if __name__ == "__main__":
    sys.exit(main())
