"""Get the public data sets from their own git repositories. Those already there are kept."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DATA_SETS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def git(*arguments: str | Path) -> bytes:
    # A repository that has gone would otherwise ask for a password.
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    done = subprocess.run(["git", *arguments], env=environment, capture_output=True)
    if done.returncode != 0:
        raise OSError(f"git failed: {' '.join(done.stderr.decode(errors='replace').split())}")
    return done.stdout


def fetch(base_url: str, repository: str, folder: str, files: Sequence[str]) -> dict[str, bytes]:
    """Read a source's files without a checkout, which would fetch the whole repository."""
    with tempfile.TemporaryDirectory() as clone:
        url = f"{base_url.rstrip('/')}/{repository}"
        git("clone", "--quiet", "--bare", "--depth=1", "--filter=blob:none", "--", url, clone)
        return {
            name: git("--git-dir", clone, "cat-file", "blob", f"HEAD:{Path(folder, name)}")
            for name in files
        }


def download(data_set: dict[str, Any], folder: Path, base_url: str) -> None:
    """Create `folder` whole, or not at all."""
    files: dict[str, bytes] = {}
    for source in data_set["sources"]:
        files |= fetch(base_url, **source)
    if hashlib.sha256(b"".join(files.values())).hexdigest() != data_set["sha256"]:
        raise OSError("its files have changed, so they may not give the published figures")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch, folder.name)
        for name, content in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(content)
        partial.rename(folder)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.download", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="gets a folder for each set")
    parser.add_argument("--only", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    parser.add_argument("--base-url", default="https://github.com", help="or a mirror's address")
    args = parser.parse_args(argv)
    status = 0
    for name in args.only:
        folder = args.data.expanduser() / name
        try:
            if not (folder.is_dir() and any(folder.iterdir())):
                download(DATA_SETS[name], folder, args.base_url)
        except OSError as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            status = 2
        else:
            print(f"{folder}: {DATA_SETS[name]['credit']}")
    return status


if __name__ == "__main__":
    sys.exit(main())
