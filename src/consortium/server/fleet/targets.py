"""A target: names and globs, of which one must match, and label and fact tests, which all must."""

import difflib
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Protocol, TypeVar

from consortium.errors import InvalidRequestError, LimitError, NotFoundError

MAX_PATTERNS = 100
FACTS = "facts."
_LABEL_TEST = re.compile(r"([^=!]+?)\s*(!?=)\s*([^=]*)")
_WILDCARD = re.compile(r"[*?\[]")


class Labelled(Protocol):
    name: str
    labels: dict[str, str]


A = TypeVar("A", bound=Labelled)


class Target:
    def __init__(self, text: str, facts: Callable[[Any], Mapping[str, Any]] | None = None) -> None:
        """`facts` gives an agent's. Without it a fact test is refused."""
        self._facts = facts
        self._text = text
        self._names: set[str] = set()
        self._globs: list[str] = []
        self._tests: list[tuple[str, bool, str]] = []
        for term in map(str.strip, text.split(",")):
            if "=" in term and (test := _LABEL_TEST.fullmatch(term)):
                if test[1].startswith(FACTS) and facts is None:
                    raise InvalidRequestError(
                        f"{term!r:.120} tests a fact, which is the host's own word. "
                        "Grants and approval rules take only names and labels."
                    )
                self._tests.append((test[1], test[2] == "=", test[3]))
            elif not term or "=" in term:
                raise InvalidRequestError(
                    f"{text!r:.120} is not a target. Write a name, a glob (web*), a list "
                    "(web1,web2) or label tests (role=web,env!=prod)."
                )
            elif _WILDCARD.search(term):
                self._globs.append(term)
            else:
                self._names.add(term)
        if len(self._globs) + len(self._tests) > MAX_PATTERNS:
            raise LimitError(f"A target has at most {MAX_PATTERNS} globs and label tests.")

    def matches(self, agent: Labelled) -> bool:
        named = agent.name in self._names or any(fnmatchcase(agent.name, g) for g in self._globs)
        return (named or not (self._names or self._globs)) and all(
            ((found := self._value(agent, key)) is not None and fnmatchcase(found, value)) == wanted
            for key, wanted, value in self._tests
        )

    def _value(self, agent: Labelled, key: str) -> str | None:
        if not (self._facts and key.startswith(FACTS)):
            return agent.labels.get(key)
        fact = self._facts(agent).get(key.removeprefix(FACTS))
        return None if fact is None else str(fact)

    def select(self, agents: Mapping[str, A]) -> list[A]:
        """The matching agents by name. A name that no agent has, or no match, is an error."""
        if missing := self._names - agents.keys():
            raise unknown_agent(min(missing), agents)
        candidates = self._names if self._names and not self._globs else agents
        if chosen := [agents[name] for name in sorted(candidates) if self.matches(agents[name])]:
            return chosen
        raise NotFoundError(f"No agent matches {self._text!r:.120}. See `consortium agents list`.")


def unknown_agent(name: str, known: Mapping[str, object]) -> NotFoundError:
    nearest = difflib.get_close_matches(name[:128], known, n=1) if len(known) <= 1000 else []
    advice = f"Did you mean {nearest[0]!r}?" if nearest else "See `consortium agents list`."
    return NotFoundError(f"No agent is named {name!r:.120}. {advice}")
