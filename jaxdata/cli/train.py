"""Train a ResNet, or a model of your own. Run the same command again to resume."""

from __future__ import annotations

import argparse
import json

from jaxdata.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument("--workdir", metavar="DIR", help="by default, a folder under runs/")
    parser.add_argument(
        "--eval-only", action="store_true", help="print the scores of --workdir's latest model"
    )
    parser.add_argument(
        "--report",
        metavar="FILE.json",
        help="with --eval-only, write precision, recall and a confusion matrix (also FILE.png)",
    )
    arguments.add_cluster(parser)
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--coordinator-address", metavar="HOST:PORT", help="on the first host")
    hosts.add_argument("--num-processes", type=int, metavar="N")
    hosts.add_argument("--process-id", type=int, metavar="I", help="from 0")
    hosts.add_argument(
        "--detect-cluster", action="store_true", help="let JAX find the hosts on Cloud TPU or Slurm"
    )


def run(args: argparse.Namespace) -> None:
    from jaxdata.training import evaluate, hosts, train

    if args.eval_only and not args.workdir:
        raise ValueError("--eval-only needs the --workdir of a run")
    if args.report and not args.eval_only:
        raise ValueError("--report goes with --eval-only")
    has_cluster = args.ray_address or args.dask_address
    if args.eval_only and has_cluster:
        raise ValueError("a cluster builds only training batches; drop its address for --eval-only")
    config = arguments.read_config(args, args.workdir if args.eval_only else None)
    if has_cluster:
        config.data.ray_address, config.data.dask_address = args.ray_address, args.dask_address
    flags = args.coordinator_address, args.num_processes, args.process_id
    if args.detect_cluster or None not in flags:
        hosts.join(*flags, detect=args.detect_cluster)
    elif flags != (None, None, None):
        raise ValueError("give all of --coordinator-address, --num-processes and --process-id")
    if args.eval_only:
        hosts.say(json.dumps(evaluate(config, args.workdir, report=args.report)))
    else:
        train(config, args.workdir)
