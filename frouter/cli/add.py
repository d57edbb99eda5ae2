"""frouterd add"""

import argparse
import os
import shlex
from importlib.resources import files

from frouter.cli.home import appended, command_line, contents, load_folders, save
from frouter.cli.output import Failure, counted, show
from frouter.cli.teach_file import ExamplesFile
from frouter.text import parse
from frouter.tools.declarations import read_declarations
from frouter.tools.scripts import find_scripts


def run(options: argparse.Namespace) -> int:
    starter, shipped = files("frouter") / "starter", files("frouter") / "packs"
    packs = {pack.name: pack for pack in (starter, *shipped.iterdir()) if (pack / "about.txt").is_file()}
    about = {name: (packs[name] / "about.txt").read_text("utf-8").partition("\n") for name in sorted(packs)}
    if not options.pack:
        show("\n".join(f"{name:9}{summary}" for name, (summary, _, _) in about.items()))
        return 0
    if not (pack := packs.get(options.pack)):
        raise Failure(f"there is no pack called {options.pack}; choose from {', '.join(about)}", 2)
    config = load_folders(options, ("functions_file", "scripts_dir", "examples_file"))
    declared = read_declarations(config.functions_file) if config.functions_file.exists() else {}
    scripts, examples = find_scripts(config.scripts_dir), ExamplesFile(config)
    taught, aside = {lesson.tool for lesson in examples.lessons()}, config.file.parent / "packs" / pack.name

    copies = {config.scripts_dir / file.name: file for file in (pack / "scripts").iterdir()}
    copies[config.scripts_dir / "_common.sh"] = shipped / "_common.sh"
    copies |= {aside / file.name: file for file in pack.iterdir() if file.is_file() and "." not in file.name}
    rows, wanted = [], {""}  # The empty name stands for ordinary talk.
    for row in (pack / "functions.jsonl").read_bytes().splitlines():
        tool = parse(row)
        name, target = tool["name"], config.scripts_dir / f"{tool['name']}.sh"
        if name in declared:
            is_ours = all(getattr(declared[name], key) == tool[key] for key in ("description", "parameters"))
        else:
            is_ours = name not in scripts or contents(scripts[name]) == copies[target].read_bytes()
            rows += [row] * is_ours
        if is_ours:
            wanted.add(name)
        else:
            show(f"left out {name}: you have a tool or script of that name")
        if name in scripts or not is_ours:
            del copies[target]

    for target in sorted(target for target in copies if not os.path.lexists(target)):
        save(target, copies[target].read_bytes(), config.file)
        show(f"wrote {target}")
    if rows:
        save(config.functions_file, appended(contents(config.functions_file), rows), config.file)
    sources = dict.fromkeys((pack, starter))
    lines = [
        parse(row) for source in sources for row in (source / "examples.jsonl").read_bytes().splitlines()
    ]
    lines = [line for line in lines if line["taught"][0] in wanted - taught]
    added = examples.add(lines) if lines else 0
    show(f"Added {counted(len(rows), 'tool')} and {counted(added, 'example')}.")
    show(about[pack.name][2].format(folder=shlex.quote(str(aside))), end="")
    show(f"Next: {command_line('reload', options)}")
    return 0
