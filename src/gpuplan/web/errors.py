"""Problems as the API gives them: each with the field that it is about, where there is one."""

import re

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, Response

from gpuplan.report.cells import sentence
from gpuplan.web.templating import template
from gpuplan.web.wording import for_a_plan, planners_problem

_OF_A_KEY = re.compile(r"plan\.yaml(?:, line (\d+))?: (?:([a-z_]+(?:\..*?)?): )?(.*)", re.DOTALL)
_OF_A_FLAG = re.compile(r"--([a-z-]+): (.*)", re.DOTALL)


class Problem(BaseModel):
    field: str | None = Field(default=None, description="A parameter, or a plan's dotted key.")
    line: int | None = Field(default=None, description="In the plan.")
    message: str
    in_form: SkipJsonSchema[tuple[str, str | None] | None] = None  # for the planner's own page


class Refusal(BaseModel):
    errors: list[Problem]


def problem(text: str) -> Problem:
    text, line, key = for_a_plan(text), None, None
    if match := _OF_A_FLAG.fullmatch(text):
        return Problem(field=match[1].replace("-", "_"), message=match[2])
    if match := _OF_A_KEY.fullmatch(text):
        line, key, text = int(match[1]) if match[1] else None, match[2], match[3]
    return Problem(field=key, line=line, message=text, in_form=planners_problem(text))


def refusal(status: int, *problems: str | Problem) -> JSONResponse:
    errors = [problem(each) if isinstance(each, str) else each for each in problems]
    return JSONResponse(Refusal(errors=errors).model_dump(), status)


def turned_away(path: str, error: HTTPException) -> Response:
    """A program gets JSON, and a person gets a page."""
    if f"{path}/".startswith("/api/"):
        return refusal(error.status_code, error.detail)
    title, detail = "This page cannot be shown", sentence(error.detail)
    if error.status_code == 404:
        title, detail = "There is no such page", f"Nothing is at {path}. These are the app's pages"
    page = template("error.html", verb=None, title=title, detail=detail)
    return HTMLResponse(page, error.status_code)
