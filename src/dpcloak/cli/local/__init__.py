"""The commands under `dpcloak local`."""

import typer

from dpcloak.cli.local import device, streams, surveys

app = typer.Typer(no_args_is_help=True, help="No trusted curator: randomise on the device, and estimate.")
for command in (
    device.init,
    device.budget,
    surveys.question,
    surveys.plan,
    surveys.randomise,
    surveys.estimate,
):
    app.command()(command)
app.command("randomize", hidden=True)(surveys.randomise)
app.command()(device.locate)
app.command()(device.substitute)
app.add_typer(streams.app, name="stream")
