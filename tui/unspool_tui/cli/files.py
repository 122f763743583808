import click

COMMANDS = [click.Command("files")]
