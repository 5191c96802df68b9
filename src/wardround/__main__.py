from wardround.cli.commands import app

app(prog_name="wardround")
