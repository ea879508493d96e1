"""The command line as a tree, with every command loaded."""

import click

from pointsman.cli.main import program


def command_line():
    commands = {name: program.get_command(None, name) for name in program.list_commands(None)}
    return click.Group(commands=commands, params=program.params)


def leaves(group=None, prefix=""):
    for name, command in (group or command_line()).commands.items():
        if isinstance(command, click.Group):
            yield from leaves(command, f"{name} ")
        else:
            yield prefix + name, command


def command_lines():
    """Without help or the names of values, which may be reworded."""
    for name, command in [("pointsman", program), *leaves()]:
        yield name
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for number, each in enumerate(arguments, 1):
            yield f"{name}: argument {number}{_traits(each)}"
        for each in (each for each in command.params if isinstance(each, click.Option)):
            value = "" if each.is_flag else " VALUE" * each.nargs
            yield from (f"{name}: {spelling}{value}{_traits(each)}" for spelling in each.opts)


def _traits(parameter):
    default = parameter.default if isinstance(parameter.default, str | int) else None
    repeated = parameter.multiple or parameter.nargs < 0
    return (
        ", required" * parameter.required + ", repeated" * repeated + f", default {default}" * bool(default)
    )
