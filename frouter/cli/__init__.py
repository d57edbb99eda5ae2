"""The command line. Each command is the `run` of the module with its name, imported when it is asked for."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from frouter.cli.output import Failure, prepare_streams, to_stderr, typed_text
from frouter.config import DEFAULT_PATH
from frouter.config.userfiles import ConfigError
from frouter.version import VERSION

EXIT_USAGE = 2
EXIT_CONFIG = 78  # EX_CONFIG, which tells an init system that a restart will not help.
_EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(argv)
    # Imports take seconds on a router. The daemon takes these up once it can.
    held_back = () if options.command else (signal.SIGHUP, signal.SIGTERM)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, held_back)
    prepare_streams()
    try:
        status: int = importlib.import_module(f"frouter.cli.{options.command or 'serve'}").run(options)
        return status
    except ConfigError as error:
        to_stderr(str(error))
        return EXIT_CONFIG
    except Failure as failure:
        to_stderr(str(failure))
        return failure.status
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if error.filename is None:
            raise
        to_stderr(f"{error.filename}: {error.strerror}; check the path, and run this as the daemon's user")
        return 1
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def make_parser() -> argparse.ArgumentParser:
    config_help = f"the config file, or its folder (default: {DEFAULT_PATH})"
    parser = argparse.ArgumentParser(
        prog="frouterd",
        description="An OpenAI-compatible proxy that runs local tools and forwards everything else. "
        "With no command it serves, in the foreground.",
        epilog=f"Exit status: 0 success, 1 failure, 2 wrong usage, {EXIT_CONFIG} a mistake in the config.",
    )
    parser.add_argument("--version", action="version", version=f"frouterd {VERSION}")
    parser.add_argument("--config", metavar="PATH", help=config_help)
    commands = parser.add_subparsers(dest="command", metavar="[COMMAND]", title="commands")

    def command(name: str, summary: str, has_json: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.add_argument("--config", metavar="PATH", help=config_help, default=argparse.SUPPRESS)
        if has_json:
            added.add_argument("--json", action="store_true", help="print JSON, for scripts")
        return added

    init = command("init", "write a config and starter tools, never overwriting", has_json=False)
    init.epilog = "On a terminal, and without flags for the settings, it asks for them."
    init.add_argument("--listen-host", metavar="HOST", help="0.0.0.0 to serve the LAN (default: 127.0.0.1)")
    init.add_argument("--listen-port", metavar="PORT", type=int, help="default: 18790")
    for role in ("routing", "upstream"):
        init.add_argument(f"--{role}-url", metavar="URL", help=f"the {role} model's base URL")
        init.add_argument(f"--{role}-model", metavar="NAME", help="its name")
        init.add_argument(f"--{role}-key", metavar="KEY", help="its API key, or '${VAR}' to look it up")

    add = command("add", "add a pack of ready-made tools, never overwriting", has_json=False)
    add.add_argument("pack", metavar="PACK", nargs="?", help="leave it out to list the packs")

    teach = command("teach", "have the upstream write examples for new and changed tools", has_json=False)
    teach.add_argument("tools", metavar="TOOL", nargs="*", help="default: all")
    teach.add_argument(
        "--language", metavar="NAME", action="append", type=typed_text, help="default: English"
    )

    check = command("check", "validate the config and tools, then try each model")
    check.add_argument("--offline", action="store_true", help="call no model and start no MCP server")

    for asking in (
        command("ask", "send one message through the router, with no daemon"),
        command("explain", "show the route and calls that a message would get; runs no tool"),
    ):
        asking.add_argument("text", metavar="TEXT", nargs="+", type=typed_text, help="the message")

    evaluate = command("eval", "score the router on labelled sentences; runs no tool")
    evaluate.add_argument("file", metavar="FILE", help="sentences and their calls, as in examples.jsonl")
    evaluate.add_argument("--second-opinion", action="store_true", help="also ask the upstream, for tokens")

    command("reload", "have the running daemon check its files and apply them", has_json=False)

    command("stats", "sum up router.log: routes, times, tools and failures")

    forget = command("forget", "drop learnt routes, sessions or history, also under a running daemon")
    forget.add_argument(
        "what",
        nargs="?",
        choices=("routes", "sessions", "history", "all"),
        default="routes",
        help="default: routes",
    )
    return parser
