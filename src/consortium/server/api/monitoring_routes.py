"""The routes for monitoring systems.

Health and readiness take no token, since a load balancer or a service manager has none to send.
So they answer with one fixed word, and no version, count or cause.
"""

from litestar import Response, get

from consortium.protocol import calls
from consortium.server.api.bridge import Http, perform

_PROMETHEUS_TEXT = "text/plain; version=0.0.4"


@get("/metrics", media_type=_PROMETHEUS_TEXT)
async def get_metrics(request: Http) -> str:
    """Metrics in Prometheus' text format."""
    return await perform(request, calls.GetMetrics)


async def _anyone(_: Http) -> None:
    """Takes the place of the check for a token."""


@get("/healthz", before_request=_anyone, include_in_schema=False)
async def health() -> str:
    return "ok\n"


@get("/readyz", before_request=_anyone, include_in_schema=False)
async def readiness(request: Http) -> Response[str]:
    ready = await request.app.state.api.monitoring.is_ready()
    body, status = ("ok\n", 200) if ready else ("unavailable\n", 503)
    return Response(body, status_code=status, media_type="text/plain")
