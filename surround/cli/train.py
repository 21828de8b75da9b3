"""Train a model."""

from argparse import ArgumentParser, Namespace

from surround.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help=options.CONFIG_HELP)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="PATH",
        help="go on from PATH, or from the work folder's last.ckpt",
    )
    options.add_training_flags(parser)
    options.add_run_options(parser)


def run(arguments: Namespace) -> None:
    from surround.engine.launch import launch

    job = options.open_run(arguments, arguments.work_dir)
    fabric = launch(arguments.launcher, arguments.amp, job.settings.optim_wrapper.dtype)
    job.train(fabric, arguments.resume, arguments.auto_scale_lr)
