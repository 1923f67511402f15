"""The options that `hab report` and `hab view` share."""

import click

from hab.cli import pairs_option

where_option = pairs_option(
    "--where", "where", "Only attempts with this variant, model, task_id, verdict or other key. VALUE may be a glob."
)
by_option = click.option(
    "--by", multiple=True, metavar="KEY", help="Break results down by this metadata key. Repeatable."
)
