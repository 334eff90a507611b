from consortium.framework.agents import request_response_capability
from consortium.framework.options import SingleValueOption

Processes = request_response_capability(
    name="processes",
    description="List the host's processes.",
    mitre_attack_techniques={"T1057"},
    options=[
        SingleValueOption(name="match", description="Only those with this text in their command."),
        SingleValueOption(name="user", description="Only this user's."),
        SingleValueOption(
            name="limit",
            description="The most to list.",
            value_type=int,
            default_value=5000,
            greater_than=0,
        ),
    ],
)
