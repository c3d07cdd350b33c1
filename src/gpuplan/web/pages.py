"""The pages. They hold forms alone; every figure on them comes from the API."""

import json

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse

from gpuplan.hardware.catalog import load_catalog
from gpuplan.web.forms import CALCULATORS, SHAPE_LABELS
from gpuplan.web.guard import too_large
from gpuplan.web.served_plan import ServedPlan
from gpuplan.web.templating import template
from gpuplan.web.wording import PLAN_FIELDS


def page_routes(opened: ServedPlan | None, limit_bytes: int) -> APIRouter:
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
