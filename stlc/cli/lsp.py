"""`stlc lsp`: the language server."""

import click

from stlc.cli.common import require_extra


@click.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # many editors always pass it
def command() -> None:
    """Run the language server on standard input and output. An editor starts this."""
    require_extra("lsp", "pygls")
    from stlc.cli.language_server import server

    server.start_io()
