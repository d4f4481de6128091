"""Is slow to save on TERM, and needs a worker that dies of TERM, as a data loader's does."""

import os
import signal
import subprocess
import sys
import time

WORKER = "import signal, os; signal.signal(15, lambda *_: os._exit(1)); print(); signal.pause()"


def save(*_: object) -> None:
    time.sleep(4)
    print("saved with its worker", "alive" if worker.poll() is None else "dead")
    sys.exit()


worker = subprocess.Popen([sys.executable, "-c", WORKER], stdout=subprocess.PIPE)
worker.stdout.readline()
signal.signal(signal.SIGTERM, save)
print("up", os.environ["CHIPMUX_ATTEMPT"], os.environ["TPU_NAME"])
signal.pause()
