"""Print a config in full, as a file to edit. With no name, list the shipped ones."""

from argparse import ArgumentParser, Namespace

from surround.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help=options.CONFIG_HELP)
    options.add_overrides(parser)


def run(arguments: Namespace) -> None:
    from surround.engine.config import config_text, shipped_configs

    if arguments.config is None:
        for name, path in shipped_configs().items():
            print(f"{name:26}{path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")
        return
    job = options.open_run(arguments)
    job.build_model()  # checks the parts' keys too
    print(config_text(job.options))
