"""MITRE ATT&CK labels, by which a security team matches its alerts to sanctioned work.

They change nothing about how a task runs. `scripts/generate_techniques.py` writes the table.
"""

import re
from collections.abc import Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_TABLE = Path(__file__).with_name("techniques.tsv")
_ID = re.compile(r"T[0-9]{4}(?:\.[0-9]{3})?")


@dataclass(frozen=True, slots=True)
class Technique:
    """One that is newer than the table has its id for a name, and no tactics."""

    id: str
    name: str
    tactics: tuple[str, ...]
    url: str


def resolve_techniques(owner: str, declared: object) -> list[Technique]:
    """The techniques sorted by id, once each; or `TypeError`, naming the class `owner`."""
    where = f"{owner}.mitre_attack_techniques"
    if not isinstance(declared, Set | list | tuple):
        raise TypeError(f"{where} must be a set of ids such as {{'T1105'}}, not {declared!r}")
    techniques = {}
    for entry in declared:
        identifier = entry.id if isinstance(entry, Technique) else entry
        if not isinstance(identifier, str) or not _ID.fullmatch(identifier):
            raise TypeError(f"{where}: {identifier!r} is not an id such as 'T1105' or 'T1059.004'")
        techniques[identifier] = entry if isinstance(entry, Technique) else _look_up(identifier)
    return [techniques[identifier] for identifier in sorted(techniques)]


def _look_up(identifier: str) -> Technique:
    name, *tactics = _table().get(identifier, identifier).split("\t")
    url = f"https://attack.mitre.org/techniques/{identifier.replace('.', '/')}"
    return Technique(identifier, name, tuple(tactics), url)


@cache
def _table() -> dict[str, str]:
    lines = _TABLE.read_text(encoding="utf-8").splitlines()
    return dict(line.split("\t", 1) for line in lines if not line.startswith("#"))
