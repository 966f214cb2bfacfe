"""The `clpick serve` command."""

import click

from clpick.cli.options import db_option


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on. There is no login.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="A name that clients may reach the service by.")
@db_option
def serve(host: str, port: int, allow_host: tuple[str, ...], db: str | None) -> None:
    """Answer selections and database queries over HTTP, read-only.

    Example: clpick serve --db team.db --port 8000
    """
    from clpick import service
    from clpick.store import location

    path = location.user_path(db)

    def ready(url: str) -> None:
        click.echo(f"Serving {path} at {url} (the API is described at {url}/docs)", err=True)
        if not location.stamp(path):
            click.echo("That database does not exist yet. Its results will show once a tuner writes them.", err=True)

    service.serve(path, host, port, allow_host, ready)
