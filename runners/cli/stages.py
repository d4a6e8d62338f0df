"""The `stages` command."""

import inspect
from typing import Annotated, Any

from typer import Argument

from whovox.models.errors import UsageError, suggest
from whovox.runners.cli.options import Json, PipelineName, Settings
from whovox.runners.cli.output import say, say_json


def stages(
    slot: Annotated[str | None, Argument(help="Only this slot's.")] = None,
    pipeline: PipelineName = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """List the stages that can fill each slot, with their options. A star marks the pipeline's."""
    from whovox.runners.pipeline import Pipeline
    from whovox.stages import registry

    if slot and slot not in registry.SLOTS:
        raise UsageError(f"there is no slot {slot!r}{suggest(slot, registry.SLOTS)}")
    tables = Pipeline.load(pipeline, settings or ()).tables
    for each in [slot] if slot else registry.SLOTS:
        picked = tables[each].get("use")
        for use in filter(None, dict.fromkeys([*registry.BUILT_IN[each], *registry.plugins(each), picked])):
            try:
                record = _describe(registry.find(each, use))
            except UsageError as error:  # one broken plugin should not hide the rest
                record = {"description": str(error), "options": []}
            record = {"slot": each, "stage": use, "picked": use == picked, **record}
            say_json(record) if json else _print(record)


def _describe(stage: Any) -> dict[str, Any]:
    import msgspec

    options = []
    for field in msgspec.inspect.type_info(stage.Config).fields:  # type: ignore[attr-defined]
        extra = getattr(field.type, "extra_json_schema", None) or {}
        choices = getattr(getattr(field.type, "type", field.type), "values", ())
        default = None if field.default is msgspec.NODEFAULT else msgspec.to_builtins(field.default)
        description = extra.get("description", "")
        options.append({"name": field.name, "default": default, "description": description, "choices": list(choices)})
    return {"description": inspect.cleandoc(stage.__doc__ or "").partition("\n")[0], "options": options}


def _print(record: dict[str, Any]) -> None:
    import json

    say(f"{record['slot']}.use={record['stage']}{' *' if record['picked'] else ''}  {record['description']}")
    for option in record["options"]:
        setting = f"{option['name']} = {json.dumps(option['default'])}"
        choices = f" ({', '.join(map(str, option['choices']))})" if len(option["choices"]) > 1 else ""
        say(f"    {setting:<26}{option['description']}{choices}".rstrip())
