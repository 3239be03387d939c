"""How our commands differ from Typer's own: in parsing a line, and in taking groups of options."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any, get_args, get_type_hints

import typer
from typer.core import TyperCommand


def none_unless_given(context: typer.Context, option: typer.CallbackParam, value: str) -> Any:
    """A callback for an option whose default yields to what a model remembers."""
    origin = context.get_parameter_source(option.name or "")
    return None if origin and origin.name == "DEFAULT" else value


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._refuse_second_values(ctx, args)
        if (values := self._plain_values(ctx, args)) is None:
            return super().parse_args(ctx, args)
        ctx.params.update(values)
        return []

    def _refuse_second_values(self, ctx: Any, args: list[str]) -> None:
        """Of two values for an option that takes one, Typer would silently keep the last."""
        options: list[Any] = [p for p in self.params if p.param_type_name == "option"]
        single = [copy.copy(option) for option in options if not option.multiple]
        parser = self.make_parser(ctx)
        for option in single:
            option.multiple = True
            option.add_to_parser(parser, ctx)
        given, _, _ = parser.parse_args(list(args))
        for option in single:
            values = given.get(option.name)
            if isinstance(values, list) and len(set(values)) > 1:
                shown = " and ".join(
                    option.opts + option.secondary_opts if option.is_flag else values
                )
                raise typer.BadParameter(f"{shown} were both given. Give one.", ctx, option)

    def _plain_values(self, ctx: Any, args: list[str]) -> dict[str, Any] | None:
        """The values in a well-formed line. None leaves help and mistakes to Typer.

        Typer converts values with pydantic, which is slow to import beside a small prediction.
        """
        given, extra, _ = self.make_parser(ctx).parse_args(list(args))
        if extra or "help" in given:
            return None
        types, values = get_type_hints(self.callback), {}
        parameter: Any
        for parameter in self.params:
            value, kind = given.get(parameter.name), types[parameter.name]
            if isinstance(value, str):
                convert = next((t for t in (int, float) if t in (kind, *get_args(kind))), str)
                try:
                    value = convert(value)
                except ValueError:
                    return None
            elif not isinstance(value, bool | list | tuple) or value == ():
                if parameter.required:
                    return None
                value = None if parameter.callback else parameter.default  # As `none_unless_given`.
            values[parameter.name] = value
        return values


def with_option_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options as one argument. Typer sees its fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(function)
    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{f.name: arguments.pop(f.name) for f in fields(group)})
        function(**arguments)

    flat = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
