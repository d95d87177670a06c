"""Assembles the FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from gradrail import __version__
from gradrail.resources import Problem

from . import background_tasks, dashboard
from .context import Service
from .routes import (
    access,
    datasets,
    diagnoses,
    events,
    groups,
    history,
    jobs,
    operations,
    problems,
    protocol,
    requests,
    results,
    specs,
    steering,
    tokens,
)
from .routes.gate import Gate
from .routes.intake import Intake

_DESCRIPTION = """\
Post a job spec, follow every step, and steer the job while it runs.

Lists are `{"items": [...], "next": CURSOR}`; pass `next` as `after` for what follows. Errors are
RFC 9457 problem documents. Non-finite numbers travel as `"NaN"`, `"Infinity"` and `"-Infinity"`.
Ignore fields, events and alert kinds that you do not know: later releases add them.
"""
_GUARDED = problems.documented(
    unauthorized="The token is missing, not known or revoked.",
    forbidden="The token's role does not allow it.",
    request_entity_too_large="The body is past its limit.",
    too_many_requests="A queue is full, or too many streams are open.",
)


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with background_tasks.running(service):
            yield

    app = FastAPIOffline(
        title="Gradrail",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},  # or it would ask a site on the internet
        generate_unique_id_function=lambda route: route.name,
        responses={
            **problems.documented(
                unprocessable_entity="A field is not valid. `detail` names it and the remedy.",
                service_unavailable="The database or the file store cannot be reached.",
            ),
            "default": {"model": Problem, "description": "Any other error."},
        },
    )
    app.state.service, app.state.intake = service, Intake(service)
    problems.install(app)
    app.add_middleware(Gate, service=service)
    of_a_job = (jobs, steering, history, diagnoses, events, results)
    clients = (*of_a_job, groups, specs, datasets, operations)
    for check, modules in (
        (access.worker, [protocol]),  # first, because routes are tried in order
        (access.reader, [requests]),
        (access.client, clients),
        (access.admin, [tokens]),
    ):
        for module in modules:
            app.include_router(module.router, dependencies=[Depends(check)], responses=_GUARDED)
    for router in (specs.public, operations.public):
        app.include_router(router)
    dashboard.install(app)
    return app
