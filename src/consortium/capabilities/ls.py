from consortium.framework.agents import request_response_capability
from consortium.framework.options import SingleValueOption

Ls = request_response_capability(
    name="ls",
    description="List a folder, in order of name, or describe one file.",
    mitre_attack_techniques={"T1083"},
    options=[
        SingleValueOption(
            name="path",
            description="Path on the host. Default: the home of the agent's account.",
            default_value=".",
        ),
        SingleValueOption(
            name="limit",
            description="The most entries to return.",
            value_type=int,
            default_value=5000,
            greater_than=0,
            less_than_or_equal_to=20_000,
        ),
        SingleValueOption(
            name="after", description="Start after this name: the `next` of the page before."
        ),
    ],
)
