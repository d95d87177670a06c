"""Assembles the FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from gradrail import __version__
from gradrail.resources import Problem

from . import chores, dashboard
from .context import Service
from .routes import (
    datasets,
    groups,
    history,
    jobs,
    operations,
    problems,
    protocol,
    results,
    specs,
    steering,
)

_DESCRIPTION = """\
Post a job spec, follow every step, and steer the job while it runs.

Lists are `{"items": [...], "next": CURSOR}`; pass `next` as `after` for what follows. Errors are
RFC 9457 problem documents. Non-finite numbers travel as `"NaN"`, `"Infinity"` and `"-Infinity"`.
Ignore fields, events and alert kinds that you do not know: later releases add them.
"""


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with chores.running(service):
            yield

    app = FastAPI(
        title="Gradrail",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses={
            **problems.documented(
                unprocessable_entity="A field is not valid. `detail` names it and the remedy.",
                service_unavailable="The database or the file store cannot be reached.",
            ),
            "default": {"model": Problem, "description": "Any other error."},
        },
    )
    app.state.service = service
    problems.install(app)
    for routes in (jobs, steering, history, results, groups, specs, datasets, operations, protocol):
        app.include_router(routes.router)
    dashboard.install(app)
    return app
