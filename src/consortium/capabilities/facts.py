from consortium.framework.agents import request_response_capability

Facts = request_response_capability(
    name="facts",
    description="Report the host's OS, hardware, disks, addresses and uptime.",
    mitre_attack_techniques={"T1082"},
)
