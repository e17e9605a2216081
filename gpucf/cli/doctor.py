"""`gpucf doctor`."""

import argparse
import json

import gpucf


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as one object")


def run(arguments: argparse.Namespace) -> None:
    findings = gpucf.diagnose()
    if arguments.json:
        print(json.dumps({name: finding._asdict() for name, finding in findings.items()}))
        return
    for name, (usable, detail) in findings.items():
        print(f"{name:<14}{'yes' if usable else 'no':<5}{detail}")
