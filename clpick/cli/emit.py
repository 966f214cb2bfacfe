import click


@click.command()
def emit() -> None:
    raise NotImplementedError
