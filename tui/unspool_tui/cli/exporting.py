import click

COMMANDS = [click.Command("export")]
