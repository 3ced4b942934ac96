"""The command ``hostab``."""

import argparse
import io
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path

__all__ = ["main"]

_RESUME = "Finished work is kept; the same command resumes."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hostab", description="Run the experiments of appendix G, or build the book."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="run experiments, and store their results and figures")
    run.set_defaults(command=_run)
    run.add_argument(
        "figures",
        nargs="*",
        metavar="FIGURE",
        help="g1-ud, g1-cv, g2, g3, g4, decay (default: all of these), methods, remedies, "
        "baselines",
    )
    run.add_argument(
        "--profile",
        choices=["quick", "paper"],
        default="quick",
        help="quick: seconds, on MNIST alone (default); paper: the full size, hours",
    )
    run.add_argument("--out", type=Path, required=True, metavar="DIR", help="the results folder")
    run.add_argument(
        "--seeds", type=int, nargs="+", metavar="SEED", help="default: the paper's; quick: 0"
    )
    where = run.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="local processes (default: 1)"
    )
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://HOST:8786"
    )
    run.add_argument("--device", default="cpu", metavar="D", help="cpu (default), or cuda")

    book = commands.add_parser("book", help="copy the book's sources to a folder, and build them")
    book.set_defaults(command=_book)
    book.add_argument("folder", type=Path, metavar="DIR", help="new, empty, or an earlier copy")
    return parser


def _book(args: argparse.Namespace) -> int:
    from ._book import build_book

    return build_book(args.folder)


def _run(args: argparse.Namespace) -> int:
    from . import experiments  # only now, so that --help does not wait for torch

    figures = list(dict.fromkeys(args.figures or experiments.FIGURES))
    folder = args.out.expanduser()
    runs = []
    for figure in figures:
        runs += experiments.grid(figure, args.profile, args.seeds)
    runs.sort(key=lambda each: each.seed)  # every figure gets a first seed before any gets a second
    try:
        results = experiments.run(
            runs, folder, jobs=args.jobs, scheduler=args.scheduler, device=args.device
        )
    except experiments.DataUnavailable as error:
        raise ValueError(error) from None
    except BrokenExecutor as error:
        raise ValueError(f"{str(error).rstrip('.')}. {_RESUME}") from None
    diverged = results.attrs["diverged"]
    for name, cause in diverged.items():
        print(f"hostab: {name} diverged: {cause}", file=sys.stderr)
    _draw(figures, folder)
    return 1 if diverged else 0


def _draw(figures: list[str], folder: Path) -> None:
    """Draw each figure that has a surviving seed, with any seeds that were run before."""
    from . import display, experiments
    from .display.figures import draw, survived

    display.style()
    results = experiments.load(folder, skip_damaged=True)
    finished = results[survived(results)]
    for figure in figures:
        if not (finished["figure"] == figure).any():
            continue
        drawn = draw(figure, results)
        stem = folder / "figures" / figure
        for ending in ("png", "pdf"):
            image = io.BytesIO()
            drawn.savefig(image, format=ending)
            experiments.write_atomically(stem.with_suffix(f".{ending}"), image.getvalue())
        print(f"Drew {stem}.png and .pdf")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Returns:
        The exit status: 0, or 1 if a run diverged or the book failed to build, 2 if the command
        was refused or could not go on, 130 after Ctrl-C.
    """
    args = _parser().parse_args(argv)
    try:
        status: int = args.command(args)
        return status
    except KeyboardInterrupt:
        message, status = f"interrupted. {_RESUME}", 130
    except (ValueError, ConnectionError) as error:
        message, status = str(error), 2
    except OSError as error:
        message, status = f"{error}. {_RESUME}", 2
    print("hostab:", " ".join(message.split()), file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
