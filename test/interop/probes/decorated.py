"""chipmux.ray.remote, from the head of two simulated v4-16 slices whose hosts have no chipmux."""

import gc
import json
import os
import signal
import subprocess
import sys
import time
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ray
from chipmux.ray import SliceError, remote

ONE, BOTH = {"v4-16": 1}, {"v4-16": 2}
NO_METADATA = {"GCE_METADATA_IP": "127.0.0.1:1"}
ROOTS = sorted(Path(os.environ["RAY_TMPDIR"]).glob("slice-*/*"))


#: Takes longer to save than Ray would allow it, or the default grace period.
SAVER = """import pathlib, signal, sys, time
def save(*_):
    time.sleep(4)
    pathlib.Path(sys.argv[1]).write_text("saved")
    sys.exit()
signal.signal(signal.SIGTERM, save)
pathlib.Path(sys.argv[1]).write_text("started")
time.sleep(900)"""


def litter() -> None:
    """Leaves an orphan in a session of its own, which has no environment to be known by."""
    subprocess.run(["env", "-i", "sh", "-c", "setsid sleep 900 &"], check=True)


def start_saver(file: Path) -> subprocess.Popen:
    script = 'trap : TERM; "$0" -c "$1" "$2"'
    saver = subprocess.Popen(["sh", "-c", script, sys.executable, SAVER, file])
    while not file.exists():
        time.sleep(0.1)
    return saver


def chipmux(root: Path, *args: str) -> list[str]:
    return ["env", f"CHIPMUX_ROOT={root}", os.environ["CHIPMUX_COMMAND"], *args]


def states(root: Path) -> set[str]:
    listing = json.loads(subprocess.check_output(chipmux(root, "ls", "--json")))
    return {device["state"] for device in listing["devices"] if device["kind"] == "tpu"}


def variables(*names: str) -> tuple:
    return tuple(os.environ.get(name) for name in names)


def leftovers() -> list[str]:
    groups = ray.util.placement_group_table().values()
    titles = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            titles.append(f"{path.parent.name} {path.read_text()}".replace("\0", " ").strip())
        except OSError:
            pass
    ours = ("ray::Rank", "ray::Link", "ray::Conductor", "slice-agent.cjs", "-guard.js", "sleep 900")
    return [
        *(group["name"] for group in groups if group["state"] != "REMOVED"),
        *(title for title in titles if any(name in title for name in ours)),
    ]


def remaining(look: Callable[[], list[str]]) -> list[str]:
    deadline = time.monotonic() + 60
    while look() and time.monotonic() < deadline:
        time.sleep(0.2)
    return look()


def preempt(slice_name: str) -> None:
    [address] = (
        node["NodeManagerAddress"]
        for node in ray.nodes()
        if node["Alive"] and node["Labels"].get("ray.io/tpu-slice-name") == slice_name
        if node["Labels"]["ray.io/tpu-worker-id"] == "1"
    )
    subprocess.run([sys.executable, Path(__file__).with_name("drain_node.py"), address], check=True)


def work_until_notice(started: Path) -> None:
    """Rank 0 has no handler, and so dies of the notice. The other returns."""
    if os.environ["CHIPMUX_RANK"] == "0":
        time.sleep(600)
    notices = []
    signal.signal(signal.SIGTERM, lambda *_: notices.append(1))
    started.write_text(os.environ["TPU_NAME"])
    while not notices:
        time.sleep(0.1)


def preempt_once_started(test: unittest.TestCase, started: Path) -> None:
    test.assertEqual(remaining(lambda: [] if started.read_text() else ["starting"]), [])
    preempt(started.read_text())


class LeavesNothing(unittest.TestCase):
    def tearDown(self) -> None:
        # A caught exception keeps its frames, and so any instance in them.
        gc.collect()
        self.assertEqual(remaining(leftovers), [])


class Decorated(LeavesNothing):
    def test_each_call_runs_once_on_each_leased_host(self) -> None:
        @remote(topology=ONE, env={"STEPS": 3, "LD_LIBRARY_PATH": "/early"})
        def where(first: int, second: str, *, timeout: int) -> tuple:
            litter()
            at_start = Path("/proc/self/environ").read_bytes()
            return (
                (first, second, timeout),
                variables("CHIPMUX_RANK", "STEPS", "OMP_NUM_THREADS", "MEGASCALE_NUM_SLICES"),
                Path(os.environ["CHIPMUX_ROOT"]).name,
                "/early" in os.environ["LD_LIBRARY_PATH"] and b"/early" in at_start,
                "slice run" in subprocess.check_output(["chipmux", "queue", "--json"], text=True),
            )

        for number in range(2):
            self.assertEqual(
                ray.get(where(number, ray.put("stored"), timeout=5)),
                [((number, "stored", 5), (n, "3", None, None), n, True, True) for n in "01"],
            )
        self.assertEqual([states(root) for root in ROOTS], [{"free"}] * 4)

    def test_multislice_ranks_join_in_one_psum(self) -> None:
        @remote(topology=BOTH, multislice=True, env={"JAX_PLATFORMS": "cpu", **NO_METADATA})
        def total() -> tuple:
            import jax

            rank, size = map(int, variables("CHIPMUX_RANK", "CHIPMUX_WORLD_SIZE"))
            jax.distributed.initialize(num_processes=size, process_id=rank)
            summed = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jax.numpy.array([rank + 1]))
            names = "MEGASCALE_SLICE_ID", "MEGASCALE_NUM_SLICES", "MEGASCALE_COORDINATOR_ADDRESS"
            # On a TPU it would ask the metadata server for this, which has no answer here.
            assert jax._src.clusters.cloud_tpu_cluster.get_tpu_env_value("MEGASCALE_OTHER") is None
            return int(summed[0]), *variables(*names)

        self.assertEqual(ray.get(total()), [(10, n, "2", "127.0.1.1:8081") for n in "0011"])

    def test_device_mode_runs_every_chip_at_once(self) -> None:
        @remote(topology=ONE, device_mode=True)
        def meet(folder: str) -> tuple:
            Path(folder, f"met-{os.environ['RANK']}").touch()
            while len(list(Path(folder).glob("met-*"))) < 8:
                time.sleep(0.1)
            return variables("RANK", "TPU_VISIBLE_CHIPS")

        expected = [(str(rank), str(rank % 4)) for rank in range(8)]
        self.assertEqual(ray.get(meet(os.getcwd()), timeout=120), expected)

    def test_every_ref_gives_the_first_failure_after_the_retries(self) -> None:
        @remote(topology=ONE, retries=1, wait=float("inf"))
        def fail() -> None:
            if os.environ["CHIPMUX_RANK"] == "0":
                time.sleep(600)
            raise ValueError(f"attempt {os.environ['CHIPMUX_ATTEMPT']}")

        for ref in fail():
            with self.assertRaisesRegex(ValueError, "ValueError: attempt 1"):
                ray.get(ref, timeout=120)

    def test_a_failure_gives_the_other_ranks_and_their_children_the_grace_period(self) -> None:
        @remote(topology=BOTH, multislice=True, grace=30)
        def fail(folder: Path) -> None:
            rank = os.environ["CHIPMUX_RANK"]
            if rank == "0":
                while len(list(folder.iterdir())) < 3:
                    time.sleep(0.1)
                raise ValueError("failed")
            if rank == "1":
                sys.argv[1:] = [folder / rank]
                exec(SAVER, {})
            start_saver(folder / rank).wait()

        folder = Path("graceful").resolve()
        folder.mkdir()
        with self.assertRaisesRegex(ValueError, "failed"):
            ray.get(fail(folder), timeout=120)
        self.assertEqual([file.read_text() for file in folder.iterdir()], ["saved"] * 3)

    def test_instances_keep_their_state_and_their_slices_to_themselves(self) -> None:
        @remote(topology=ONE)
        class Counter:
            def __init__(self, start: int) -> None:
                self.count = start

            def add(self, step: int) -> int:
                self.count += step
                return self.count

            async def slice(self) -> str:
                return os.environ["TPU_NAME"]

            def crash(self) -> None:
                litter()
                if os.environ["CHIPMUX_RANK"] == "1":
                    os.kill(os.getpid(), signal.SIGSEGV)
                time.sleep(600)

        dropped = Counter(10)
        with Counter(start=20) as counter:
            with self.assertRaises(TypeError):
                ray.get(counter.add("text"))
            self.assertEqual(ray.get(dropped.add(1) + counter.add(2)), [11, 11, 22, 22])
            self.assertEqual(len(set(ray.get(dropped.slice() + counter.slice()))), 2)
            with self.assertRaisesRegex(SliceError, "gave up waiting: the v4-16 slices are in use"):
                remote(ONE, wait=0)(lambda: None)()
            last = counter.add(1) + dropped.add(1)
            del dropped
        self.assertEqual(ray.get(last), [23, 23, 12, 12])
        with self.assertRaisesRegex(SliceError, "freed"):
            counter.add(1)

        counter = Counter(0)
        ray.wait(counter.crash(), num_returns=2)
        with self.assertRaisesRegex(SliceError, r"rank 1 on slice-\d worker 1 .* died"):
            for _ in range(300):
                counter.add(1)
                time.sleep(0.1)

    def test_cancelling_one_ref_stops_every_rank(self) -> None:
        refs = remote(ONE)(lambda: time.sleep(600))()
        ray.cancel(refs[1])
        with self.assertRaises(ray.exceptions.TaskCancelledError):
            ray.get(refs[0], timeout=60)

    def test_a_killed_caller_leaves_nothing(self) -> None:
        script = """import chipmux.ray, os, time
def work():
    os.system(f"setsid sleep 900 & touch {littered}")
    time.sleep(600)
littered = os.path.abspath("littered")
refs = chipmux.ray.remote("v4-16")(work)()
while not os.path.exists(littered):
    time.sleep(0.1)
os.kill(os.getpid(), 9)"""
        self.assertEqual(subprocess.run([sys.executable, "-c", script]).returncode, -9)

    def test_mistakes_are_named(self) -> None:
        for options, message in [
            ({"topology": {"v4-16": 1, "v4-8": 1}}, "one type"),
            ({"topology": "v4-17"}, "v4-16"),
            ({"topology": {"v4-16": 0}}, "a count from 1"),
            ({"topology": {"v4-16": 3}}, "expected 3 v4-16 slices, found 2"),
            ({"topology": ONE, "env": {"A=B": 1}}, "not a variable's name"),
        ]:
            with self.subTest(options), self.assertRaisesRegex(SliceError, message):
                remote(**options)(lambda: None)()

    # Tests run in the order of their names, and this one breaks a slice.
    def test_z_a_function_moves_off_a_lost_host(self) -> None:
        @remote(topology=ONE)
        def survive(folder: str) -> str:
            if os.environ["CHIPMUX_ATTEMPT"] == "0":
                if os.environ["CHIPMUX_RANK"] == "1":
                    # Stopped, not killed: then nothing of Ray's tells this rank to end.
                    Path(folder, "raylet").write_text(str(os.getppid()))
                    os.kill(os.getppid(), signal.SIGSTOP)
                time.sleep(600)
            return os.environ["CHIPMUX_ATTEMPT"]

        self.assertEqual(ray.get(survive(os.getcwd()), timeout=120), ["1", "1"])
        ranks = remaining(lambda: [title for title in leftovers() if "ray::Rank" in title])
        os.kill(int(Path("raylet").read_text()), signal.SIGKILL)
        self.assertEqual(ranks, [])


class Preempted(LeavesNothing):
    """Each test breaks a slice."""

    def test_a_function_saves_though_another_rank_has_died_and_then_resumes(self) -> None:
        @remote(topology=ONE)
        def train(started: Path, saved: Path) -> str:
            if os.environ["CHIPMUX_ATTEMPT"] == "1":
                return f"{saved.read_text()}, child {saved.with_name('child').read_text()}"
            if os.environ["CHIPMUX_RANK"] == "0":
                start_saver(saved.with_name("child"))
            while not saved.with_name("child").exists():
                time.sleep(0.1)
            work_until_notice(started)
            time.sleep(5)
            saved.write_text("saved")
            return "unfinished"

        started, saved = Path("started").resolve(), Path("saved").resolve()
        started.touch()
        refs = train(started, saved)
        preempt_once_started(self, started)
        self.assertEqual(ray.get(refs, timeout=120), ["saved, child saved"] * 2)

    def test_an_instance_takes_calls_after_the_notice_until_its_time_is_up(self) -> None:
        @remote(topology=ONE)
        class Trainer:
            def __init__(self) -> None:
                self.notices: list[int] = []
                signal.signal(signal.SIGTERM, lambda number, _: self.notices.append(number))

            def slice(self) -> str:
                return os.environ["TPU_NAME"]

            def count_notices(self) -> int:
                return len(self.notices)

        trainer = Trainer()
        preempt(ray.get(trainer.slice())[0])
        time.sleep(8)
        self.assertEqual(ray.get(trainer.count_notices()), [1, 1])
        with self.assertRaisesRegex(SliceError, r"worker 1 \S+ was preempted"):
            for _ in range(600):
                trainer.count_notices()
                time.sleep(0.1)


class PreemptedInstances(LeavesNothing):
    """They need two more slices to break."""

    def test_a_notice_during_init_is_raised_in_place_of_an_instance(self) -> None:
        @remote(topology=ONE)
        class Trainer:
            def __init__(self, started: Path) -> None:
                work_until_notice(started)

        started = Path("init-started").resolve()
        started.touch()
        with ThreadPoolExecutor() as pool:
            making = pool.submit(Trainer, started)
            preempt_once_started(self, started)
            with self.assertRaisesRegex(SliceError, "was preempted"):
                making.result(timeout=120)

    def test_leaving_by_an_exception_waits_for_a_rank_that_is_saving(self) -> None:
        @remote(topology=ONE)
        class Trainer:
            def train(self, started: Path, saved: Path) -> None:
                work_until_notice(started)
                time.sleep(8)
                saved.touch()

        started, saved = Path("block-started").resolve(), Path("block-saved").resolve()
        started.touch()
        with self.assertRaises(ray.exceptions.RayActorError), Trainer() as trainer:
            refs = trainer.train(started, saved)
            preempt_once_started(self, started)
            ray.get(refs[0], timeout=120)
        self.assertTrue(saved.exists())


if __name__ == "__main__":
    ray.init()
    unittest.main(verbosity=2)
