"""The calculators' part of the API: the command line's JSON, and its working as HTML."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Form, Query

import gpuplan
from gpuplan.core.allowed_files import fenced, folder_of
from gpuplan.core.errors import InputError, located, one_of, shown
from gpuplan.core.files import write_whole
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.names import find_model
from gpuplan.web.calculator_answer import display
from gpuplan.web.forms import CALCULATORS, PASTED
from gpuplan.web.plan_form import PLAN
from gpuplan.web.wording import calculators_problem
from gpuplan.web.workers import Workers

_CONFIG = "your-model.json"
_Config = Annotated[str, Form(description="The text of a config.json, in place of `model`.")]
_Answer = dict[str, Any]


def calculator_routes(empty_folder: Path, workers: Workers) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["Calculators"])
    for verb, calculator in CALCULATORS.items():
        description = (
            f"The object of `gpuplan {verb} --format json` (see `gpuplan schema`), and `display`: "
            "HTML for the app's own page, which may change."
        )
        about: dict[str, Any] = {"summary": calculator.question, "description": description}
        by_name, by_config, by_form = _endpoints(verb, empty_folder, workers)
        router.get(f"/{verb}", name=verb, **about)(by_name)
        router.post(f"/{verb}/form", include_in_schema=False)(by_form)
        if "model" in calculator.fields:
            router.post(f"/{verb}", name=f"{verb} config", **about)(by_config)
        if verb != "advise":  # so that the first user waits for no import
            examples = {name: field.example for name, field in calculator.fields.items()}
            _answer(verb, calculator.read(examples), None, empty_folder)
    return router


def _endpoints(verb: str, empty_folder: Path, workers: Workers) -> list[Callable[..., _Answer]]:
    calculator = CALCULATORS[verb]
    fields: dict[str, Any] = {
        name: (str, pydantic.Field("", max_length=200, description=f"{f.label}. {f.hint}".strip()))
        for name, f in calculator.fields.items()
    }
    model = pydantic.create_model(verb, __config__=pydantic.ConfigDict(extra="forbid"), **fields)

    def answer(typed: Mapping[str, str], config: str | None = None) -> _Answer:
        if verb != "advise" and config is None:
            return _answer(verb, typed, None, empty_folder)
        return workers.run(partial(_answer, verb, typed, config, Path()))  # in a folder of its own

    def by_name(query: Annotated[model, Query()]) -> _Answer:  # type: ignore[valid-type]
        return answer(dict(query))

    def by_config(query: Annotated[model, Query()], config: _Config) -> _Answer:  # type: ignore[valid-type]
        return answer(dict(query), config)

    def by_form(query: Annotated[model, Query()], config: _Config = "") -> _Answer:  # type: ignore[valid-type]
        """For the page, where numbers are as people type them and no field has a default."""
        typed = calculator.read(dict(query))
        if typed.get("model") != PASTED:
            return answer(typed)
        if not config.strip():
            raise InputError(
                "--config: paste the model's config.json here, or choose a listed model. If a link "
                "brought you here, it could not carry the config, so ask its sender for the file"
            )
        return answer(typed, config)

    return [by_name, by_config, by_form]


def _answer(verb: str, typed: Mapping[str, str], config: str | None, folder: Path) -> _Answer:
    calculator = CALCULATORS[verb]
    given: dict[str, Any] = {name: text.strip() for name, text in typed.items() if text.strip()}
    if config is not None:
        write_whole(folder / _CONFIG, config)
        given["model"] = _CONFIG
    missing = [
        f"{field.flag}: is missing; add it"
        for name, field in calculator.fields.items()
        if name not in given and field.required and field.applies(given)
    ]
    if missing:
        raise InputError(*missing)
    try:
        if "sparse" in given:
            given["sparse"] = one_of(given["sparse"], ("true", "false")) == "true"
        with fenced(folder):
            if config is None and "model" in given:
                _check_listed(given["model"], folder)
            result = getattr(gpuplan, verb)(**given, **{"plan": PLAN} if verb == "advise" else {})
    except InputError as error:
        problems = [
            f"--config: {text.removeprefix(_CONFIG).lstrip(':, ')}"
            if text.startswith(_CONFIG)
            else calculators_problem(calculator, text, given)
            for text in error.problems
        ]
        if not any(text.startswith("--") for text in problems):  # an odd value is the likely cause
            problems = [*calculator.doubts(given)] or problems
        raise InputError(*problems) from None
    plan = {"plan": PLAN.read_text("utf-8")} if verb == "advise" else {}
    return {**result.to_dict(), "display": display(verb, result, given), **plan}


def _check_listed(model: str, folder: Path) -> None:
    """Otherwise it would be sought as a file, in a folder of the server's that means nothing."""
    with located("--model"):
        folder_of(model, folder)
        try:
            find_model(load_catalog(), model)
        except InputError:
            raise InputError(
                f"{shown(model)} is not a listed model; choose one, or give its config.json"
            ) from None
