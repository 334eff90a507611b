"""Brings a database to the present schema."""

from sqlalchemy import Connection, inspect, text

from consortium.errors import ConflictError

SCHEMA_VERSION = "0001"


def refuse_newer_schema(found: str, place: object) -> None:
    if found > SCHEMA_VERSION:
        raise ConflictError(
            f"{place} was written by a newer server (schema {found}; this one reads up to "
            f"{SCHEMA_VERSION}). Upgrade Consortium."
        )


def stored_version(connection: Connection, place: object) -> str:
    """Empty for a new database. Raises if it is newer than ours."""
    found = ""
    if inspect(connection).has_table("alembic_version"):
        found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    refuse_newer_schema(found, place)
    return found


def migrate(connection: Connection, place: object) -> None:
    if stored_version(connection, place) != SCHEMA_VERSION:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "consortium.server.store:migrations")
        command.upgrade(config, "head")
