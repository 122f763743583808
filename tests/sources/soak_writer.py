"""Writes a log as badly as a real writer can, and prints its own ledger at the end."""

import json
import os
import random
import sys


def main(path, records, seed):
    chance, ledger = random.Random(seed), {"count": 0}
    turnovers = dict(
        zip(chance.sample(range(1, records), 8), ["rotate"] * 6 + ["delete"] * 2, strict=True)
    )
    file = os.open(path, os.O_WRONLY | os.O_CREAT)
    pending = b'{"unspool":1,"type":"thread","id":"soak","state":{"count":0}}\n'
    for number in range(1, records + 1):
        key = f"k{chance.randrange(50)}"
        ledger |= {"count": number, key: f"é日{number}"}
        ops = [{"op": "add", "path": f"/{name}", "value": ledger[name]} for name in ("count", key)]
        line = {"type": "patch", "source": str(number), "ops": ops}
        pending += json.dumps(line, ensure_ascii=False).encode() + b"\n"
        if chance.random() < 0.3:
            cut = chance.randrange(len(pending))
            pending = pending[os.write(file, pending[:cut]) :]
        if number in turnovers:
            os.write(file, pending)
            os.close(file)
            # No follower can read a file that is gone before it has looked, so wait to be seen.
            print(number, flush=True)
            sys.stdin.readline()
            os.rename(path, f"{path}.{number}") if turnovers[number] == "rotate" else os.unlink(
                path
            )
            file, pending = os.open(path, os.O_WRONLY | os.O_CREAT), b""
    os.write(file, pending)
    print(json.dumps(ledger), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
