"""One request and one reply."""

from consortium.framework.agents import SupportedOS, request_response_capability
from consortium.framework.options import SingleValueOption

RestartService = request_response_capability(
    name="restart_service",
    description="Restart a systemd service that the host's policy names.",
    supported_oses={SupportedOS.LINUX},
    options=[SingleValueOption(name="service", description="Its name, like nginx.", required=True)],
)
