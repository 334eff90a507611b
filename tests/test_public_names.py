"""What users import. Removing or renaming one of these breaks their code."""

import importlib

import pytest

PUBLIC = {
    "consortium.framework.agents": """
        Agent AgentCapabilityLaunchError ArtifactWriter BaseAgentCapability EventLogger Failure
        Payload Services Success SupportedOS Task TaskInputMessageModel TaskLaunchMessageModel
        TaskOutputMessageModel TaskStreamClosedError bidirectional_stream_capability
        incoming_stream_capability outgoing_stream_capability request_response_capability
        sequential_request_response_capability
    """,
    "consortium.framework.options": """
        SECRET_MASK ChoiceValueOption DictionaryValueOption ListValueOption Option OptionError
        SingleValueOption ToggleableChoicesValueOption collect_options options_schema parse_words
        redact resolve_arguments
    """,
    "consortium.framework.signal_exceptions": """
        AgentCapabilityLaunchError CapabilityAuthorError PayloadError TaskStreamClosedError
    """,
    "consortium.agent": """
        Handler Input Payload PolicyDeniedError Rules TaskContext TaskStreamClosedError handler
    """,
    "consortium.client": """
        Agent Artifact AsyncClient Capability Client ConsortiumError Event EventType Invite Output
        Profile Progress Task TaskState TaskSummary Update
        Forecast Job JobState JobSummary JobUpdate Prospect Schedule
    """,
    "consortium.testing": "Cut Harness Limits run_capability",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_exactly_its_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(hasattr(module, each) for each in module.__all__)
