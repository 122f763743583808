import click

COMMANDS = [click.Command("profile")]
