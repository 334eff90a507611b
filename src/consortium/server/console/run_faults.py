"""What is wrong with each field of the run form. A call stops at the first fault that it meets."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from consortium.errors import InvalidRequestError, LimitError, NotFoundError
from consortium.framework.options import parse_words, resolve_arguments
from consortium.protocol import calls
from consortium.protocol.access import Name
from consortium.protocol.complaints import invalid
from consortium.protocol.jobs import Rollout
from consortium.server.console.run_form import RunForm, field_name, survives_a_page
from consortium.server.console.visit import Visit
from consortium.server.jobs import batches
from consortium.server.schedules.timetable import Timetable

TYPE_AGAIN = "Type it again. A secret is never sent back."
_ALTERED = (
    "It held control characters. They are shown here as escapes, and would be sent as shown. "
    "To send the same again, use the command line."
)


class Faults(dict[str | None, str]):
    """By field. None stands for the form as a whole."""

    @contextmanager
    def at(self, field: str) -> Iterator[None]:
        try:
            yield
        except msgspec.ValidationError as error:
            self[field] = str(invalid(error, field))
        except (InvalidRequestError, LimitError, NotFoundError) as error:
            self[field] = str(error)


async def find_faults(visit: Visit, form: RunForm) -> Faults:
    faults, submitted = Faults(), visit.error is not None
    if form.target:
        with faults.at("target"):
            await visit.call(calls.CountAgents, target=form.target)
    elif submitted:
        faults["target"] = "Say which agents to run on."
    _check_options(visit, form, faults)
    _check_settings(visit, form, faults)
    if visit.text("scheduled"):
        _check_schedule(visit, faults)
    return faults


def _check_options(visit: Visit, form: RunForm, faults: Faults) -> None:
    declared = visit.app.state.api.catalogue.get(form.capability.name).cls.options
    # A form that was only just opened is incomplete, not wrong.
    begun = visit.method == "POST" and (form.target or visit.error)
    for option in form.options:
        field, words = field_name(option), form.words_of(option)
        if option.name in declared and (words or begun):
            alone = {option.name: declared[option.name]}
            with faults.at(field):
                resolve_arguments(alone, parse_words(alone, words))
        if option.secret and words and visit.error:
            faults.setdefault(field, TYPE_AGAIN)
        elif visit.method == "GET" and not all(map(survives_a_page, visit.fields.get(field, []))):
            faults[field] = _ALTERED


def _check_settings(visit: Visit, form: RunForm, faults: Faults) -> None:
    for name in ("timeout", "queue_for"):
        with faults.at(name):
            form.seconds(name)
    for name in ("batch", "max_fail"):
        with faults.at(name):
            batches.check(msgspec.convert({name: visit.text(name)}, Rollout))
    with faults.at("pause"):
        batched = bool(visit.text("batch") or visit.text("canary"))
        batches.check(Rollout(canary=batched, pause=form.seconds("pause") or 0))


def _check_schedule(visit: Visit, faults: Faults) -> None:
    if name := visit.text("name"):
        with faults.at("name"):
            msgspec.convert(name, Name)
    if cron := visit.text("cron"):
        with faults.at("cron"):
            Timetable(msgspec.convert(cron, calls.Text), "UTC")
    if time_zone := visit.text("time_zone"):
        with faults.at("time_zone"):
            Timetable("* * * * *", time_zone)
    if visit.error:
        faults |= {
            name: "A schedule needs this." for name in ("name", "cron") if not visit.text(name)
        }
