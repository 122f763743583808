import click

COMMANDS = [click.Command("cache")]
