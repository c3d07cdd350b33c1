"""The routes together, the pages, and one shape for every refusal."""

import json

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

import gpuplan
from gpuplan.core.errors import InputError
from gpuplan.hardware.catalog import load_catalog
from gpuplan.web.calculators import calculator_routes
from gpuplan.web.errors import Problem, Refusal, refusal, turned_away
from gpuplan.web.forms import CALCULATORS, SHAPE_LABELS
from gpuplan.web.guard import too_large
from gpuplan.web.jobs import Jobs
from gpuplan.web.planner import planner_routes
from gpuplan.web.served_plan import ServedPlan
from gpuplan.web.templating import template
from gpuplan.web.wording import PLAN_FIELDS


def create_app(jobs: Jobs, opened: ServedPlan | None, limit_bytes: int) -> FastAPI:
    app = FastAPI(
        title="gpuplan",
        version=gpuplan.__version__,
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        responses={"4XX": {"model": Refusal, "description": "Refused"}},
        exception_handlers=dict.fromkeys(
            (InputError, RequestValidationError, HTTPException), _refuse
        ),
    )
    (nothing := jobs.folder / "nothing").mkdir()
    app.include_router(calculator_routes(nothing, jobs.workers))
    app.include_router(planner_routes(jobs, opened))
    app.include_router(_page_routes(opened, limit_bytes))
    app.mount("/static", StaticFiles(packages=[("gpuplan.web", "static")]))
    return app


def _page_routes(opened: ServedPlan | None, limit_bytes: int) -> APIRouter:
    """The pages hold forms alone; every figure on them comes from the API."""
    router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

    @router.get("/")
    def first(request: Request) -> str:
        return planner() if opened else calculator("advise", request)

    @router.get("/planner")
    def planner() -> str:
        settings = {
            "opened": opened and {"name": opened.name, "text": opened.text},
            "limitBytes": limit_bytes,
            "tooLarge": too_large(limit_bytes),
            "shapes": SHAPE_LABELS,
            "fields": PLAN_FIELDS,
        }
        in_order = json.dumps(settings)  # Jinja's own filter would sort the fields
        return template("planner.html", verb="", settings=in_order, catalog=load_catalog())

    @router.get("/{verb}")
    def calculator(verb: str, request: Request) -> str:
        if verb not in CALCULATORS:
            raise HTTPException(404)
        return template("calculator.html", verb=verb, typed=request.query_params)

    return router


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return turned_away(request.url.path, error)
    # A browser logs any 4xx as an error, and a half-typed number is none.
    status = 200 if request.headers.get("x-errors") == "in-body" else 422
    if isinstance(error, RequestValidationError):
        found = (Problem(field=str(e["loc"][:2][-1]), message=e["msg"]) for e in error.errors())
        return refusal(status, *found)
    assert isinstance(error, InputError)
    return refusal(status, *error.problems)
