"""`--help`, as plain text with an example. Typer's own shows Python's types, and doubles brackets."""

import inspect
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


class _PlainHelp:
    def format_usage(self: Any, ctx: Any, formatter: Any) -> None:
        words = [_argument(one) for one in self.params if one.param_type_name == "argument"]
        path = " ".join(ctx.command_path.split())
        formatter.write_usage(path, " ".join(["[OPTIONS]", *(["COMMAND"] if _commands(self) else words)]))

    def format_options(self: Any, ctx: Any, formatter: Any) -> None:
        shown = self.get_params(ctx)
        # `history` shows a query's help, and has subcommands too.
        commands = _commands(self if ctx.info_name else ctx.parent.command)
        sections = {
            "Commands": [(name, one.get_short_help_str(100)) for name, one in commands.items()],
            "Arguments": [(one.metavar, _about(one)) for one in shown if one.param_type_name == "argument"],
            "Options": [(_option(one), _about(one)) for one in shown if one.param_type_name == "option"],
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def format_epilog(self: Any, ctx: Any, formatter: Any) -> None:
        if self.epilog:  # never wrapped, so that it can be copied
            formatter.write(f"\n{inspect.cleandoc(self.epilog)}\n")


class PlainCommand(_PlainHelp, TyperCommand):
    pass


class Group(_PlainHelp, TyperGroup):
    pass


class QueryOrSubcommand(Group):
    """Arguments that name no subcommand go to `show`: `history TEST` lives beside `history import FILE`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        names_one = (args and args[0] in self.commands) or (ctx.resilient_parsing and not args)
        return super().parse_args(ctx, args if names_one else ["show", *args])

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        return "" if name == "show" else name, command, rest

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        if incomplete.startswith("-"):
            return self.commands["show"].shell_complete(ctx, incomplete)
        return super().shell_complete(ctx, incomplete)


def use_plain_help(app: typer.Typer) -> None:
    app.info.cls = app.info.cls or Group
    for command in app.registered_commands:
        command.cls = PlainCommand
    for group in app.registered_groups:
        assert group.typer_instance
        use_plain_help(group.typer_instance)


def _commands(command: Any) -> dict[str, Any]:
    return {name: one for name, one in getattr(command, "commands", {}).items() if name != "show"}


def _argument(argument: Any) -> str:
    word = argument.metavar if argument.nargs == 1 else f"{argument.metavar}..."
    return word if argument.required else f"[{word}]"


def _option(option: Any) -> str:
    return ", ".join(sorted(option.opts, key=len)) + ("" if option.is_flag else f" {option.metavar}")


def _about(parameter: Any) -> str:
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    if parameter.required and parameter.param_type_name == "option":
        return f"{parameter.help} Required."
    return parameter.help if default is None or default is False else f"{parameter.help} Default: {default}"
