"""Measures fnserver beside nginx and Fn's own server, and prints a table after each part."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import aws
import backlog
import counts
import deploys
import mixed
import report
import saving
import sharing
import starts
import warm
import web
from servers import REPOSITORY, image, output_of
from turns import OURS, Peer, Results, Setup

# The headline figures come first.
PARTS: dict[str, Callable[[Setup], Results]] = {
    "bursts": starts.bursts,
    "package-bursts": starts.package_bursts,
    "latency": warm.latency,
    "rate": warm.rate,
    "counts": lambda setup: {OURS: counts.measure(setup.ours.binary, setup.echo)},
    "python": lambda setup: warm.handler(setup, "python"),
    "node": lambda setup: warm.handler(setup, "node"),
    "preload": deploys.waking,
    "mixed": mixed.compare,
    "starts": starts.first_calls,
    "calls": warm.other_calls,
    "packages": lambda setup: {OURS: starts.new_packages(setup)},
    "saving": lambda setup: {OURS: saving.save_to_answer(setup.ours.binary)},
    "backlog": lambda setup: {OURS: backlog.drain(setup.ours.binary, setup.echo)},
    "web": lambda setup: {OURS: web.measure(setup.ours.binary, setup.echo)},
    "lambda-first": aws.first_calls,
    "lambda-warm": aws.warm_calls,
    "shared-calls": sharing.calls,
    "two-nodes": sharing.two_nodes,
    "deploys": lambda setup: {OURS: deploys.edits(setup.ours.binary)},
}


def fn_peers(binary: Path) -> list[Peer]:
    tuned = {
        "FN_FREEZE_IDLE_MSECS": "-1",
        "FN_EXPERIMENTAL_PREFORK_POOL_SIZE": "16",
        # Fn's placeholders need an image with `tail`.
        "FN_EXPERIMENTAL_PREFORK_IMAGE": output_of(
            REPOSITORY / "scripts/debian-base", "python3", "python3-pip"
        ),
    }
    return [Peer("Fn", binary), Peer("Fn tuned", binary, tuned)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path)
    parser.add_argument("--fn", type=Path, help="Fn's server; it listens on every interface")
    parser.add_argument("--untuned", action="store_true", help="run Fn only with its defaults")
    parser.add_argument("--image", help="an echo function in place of the test function")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--chart", type=Path, help="where to write a chart, as SVG")
    options = parser.parse_args()
    fns = fn_peers(options.fn) if options.fn else []
    echo = options.image or image("testdata/function")
    setup = Setup(echo, Peer(OURS, options.server), fns[:1] if options.untuned else fns)

    results: Results = {}
    for name in options.only:
        began = time.monotonic()
        part = PARTS[name](setup)
        print(f"\n{name}, in {time.monotonic() - began:.0f} s\n\n{report.table(part)}", flush=True)
        for column, figures in part.items():
            results.setdefault(column, {}).update(figures)
    if len(options.only) > 1:
        print(f"\nAll parts\n\n{report.table(results)}")
    if options.chart:
        options.chart.write_text(report.chart(results))


if __name__ == "__main__":
    main()
