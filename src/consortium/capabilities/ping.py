from consortium.framework.agents import request_response_capability

Ping = request_response_capability(name="ping", description="Check that the agent answers.")
