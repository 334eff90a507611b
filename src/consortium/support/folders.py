"""Where each program keeps its data when no folder is given."""

from pathlib import Path


def default_server_folder() -> Path:
    return _data_folder() / "server"


def default_agent_folder() -> Path:
    return _data_folder() / "agent"


def _data_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("consortium", appauthor=False)
