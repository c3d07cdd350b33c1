"""The pages. They hold forms alone; every figure on them comes from the API."""

from functools import cache

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader

from gpuplan.hardware.catalog import load_catalog
from gpuplan.readers.traffic.shapes import SHAPES
from gpuplan.report.page import environment
from gpuplan.web.forms import CALCULATORS
from gpuplan.web.guard import too_large
from gpuplan.web.opened import Opened


def page_routes(opened: Opened | None, limit_bytes: int) -> APIRouter:
    router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

    @router.get("/")
    def planner() -> str:
        settings = {
            "opened": opened and {"name": opened.name, "text": opened.text},
            "limitBytes": limit_bytes,
            "tooLarge": too_large(limit_bytes),
            "shapes": list(SHAPES),
        }
        return render("planner.html", verb="", settings=settings, catalog=load_catalog())

    @router.get("/{verb}")
    def calculator(verb: str, request: Request) -> str:
        if verb not in CALCULATORS:
            raise HTTPException(404, "there is no such page; start from /")
        return render("calculator.html", verb=verb, typed=request.query_params)

    return router


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values, calculators=CALCULATORS)


@cache
def _environment() -> Environment:
    loaders = [PackageLoader(f"gpuplan.{package}") for package in ("web", "report")]
    return environment().overlay(loader=ChoiceLoader(loaders))
