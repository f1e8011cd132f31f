"""Makes each section on its own, so that one that fails leaves the others on the page."""

import logging
from collections.abc import Awaitable

from aiohttp import web
from markupsafe import Markup

from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_server.errors import ApiError
from rankwatch_server.web.dashboard.render import OUR_FAULT, templates

log = logging.getLogger(__name__)


async def section(
    request: web.Request, diagnosis: Diagnosis, name: str, view: Awaitable[object]
) -> Markup:
    """Gives `view` to templates/run/NAME.html."""

    def written(template: str, **values: object) -> Markup:
        found = templates.get_template(f"run/{template}.html")
        return Markup(found.render(values, request=request, diagnosis=diagnosis))

    try:
        return written(name, view=await view)
    except ApiError as error:
        reason = str(error)
    except Exception:
        log.exception("the %s of a run's page failed", name)
        reason = OUR_FAULT
    return written("missing", name=name, reason=reason)
