"""What frouter costs, beside a bare relay and the LiteLLM proxy, against scripted models. Linux only."""

import argparse
import os
import shutil
import time

import local_costs
import proxy_costs
from lab import Lab
from report import Report
from servers import exit_on_term

SECTIONS = {
    "forward": proxy_costs.forward,
    "clients": proxy_costs.clients,
    "tools": proxy_costs.tools,
    "start": proxy_costs.start,
    "memory": proxy_costs.memory,
    "routes": local_costs.routes,
    "sessions": local_costs.sessions,
    "cli": local_costs.cli,
    "library": local_costs.library,
}


def program(path):
    if not (found := shutil.which(path)):
        raise argparse.ArgumentTypeError(f"{path} is not a program; give the venv's bin/litellm")
    return os.path.abspath(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--litellm", metavar="PATH", type=program, help="bin/litellm of a venv with litellm[proxy]"
    )
    parser.add_argument("--only", metavar="SECTION", nargs="+", choices=SECTIONS, help=", ".join(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="only show that each row works")
    options = parser.parse_args()

    exit_on_term()
    started, report = time.monotonic(), Report()
    print("# frouter's overhead, against scripted (simulated) models\n")
    print("CPU is the proxy's own, without its scripts. Times are in ms, and medians of interleaved rounds.")
    print("The relay makes one routing call and the upstream call; LiteLLM makes only the upstream call.")
    print(f"Load average at the start: {os.getloadavg()[0]:.2f}.")
    if options.quick:
        print("\n**A quick run: its figures are too rough to quote.**")
    with Lab(options.litellm, options.quick) as lab:
        for name in options.only or SECTIONS:
            SECTIONS[name](lab, report)
    report.finish()
    print(f"The run took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
