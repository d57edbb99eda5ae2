"""The manual's links lead somewhere, and its list of `why` codes is the source's."""

import re

import pytest
from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_why_codes_are_those_of_the_source():
    table = re.search(r"### Why codes.*?\n## ", prose(ROOT / "docs/operating.md"), re.DOTALL)[0]
    listed = set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"^\|[^|]+", table, re.MULTILINE))))
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "frouter").rglob("*.py"))
    given = set(re.findall(r'(?:Ending\(|Doubt\(|Marker\(|\.why = )"([\w-]+)"', source))
    assert len(given) > 20 and given - listed == set()
    assert {code for code in listed if not re.search(f'["/]{code}["/]', source)} == set()
