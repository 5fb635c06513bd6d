"""Fan prompts out over a Ray cluster, with one harness in each actor.

    python examples/ray_fanout.py                                 # local, with a scripted model
    python examples/ray_fanout.py --address auto "Say hi." "Say bye."

For real prompts, each node needs dsh-trio and DEEPSEEK_API_KEY.
"""

import argparse
import os
import site
import tempfile
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import trio

import dsh_trio
from dsh_trio.testing import Gateway

RUNS_PER_ACTOR = 8
SECONDS_PER_RUN = 600


class Agent:
    """Ray calls `run` from several threads. They share a harness that lives in a Trio thread."""

    def __init__(self, scripted: bool, home: Path | None) -> None:
        if home:  # Only now, as the worker found the cluster's token in Ray's home.
            os.environ["HOME"] = str(home)
        ready: Future[None] = Future()
        self._thread = threading.Thread(target=trio.run, args=(self._serve, scripted, ready))
        self._thread.start()
        ready.result()

    def run(self, prompt: str) -> str:
        return trio.from_thread.run(self._run, prompt, trio_token=self._token)

    def close(self) -> None:
        self._token.run_sync_soon(self._closing.set)
        self._thread.join()

    async def _run(self, prompt: str) -> str:
        with trio.fail_after(SECONDS_PER_RUN):
            return (await self._harness.run(prompt)).final_response

    async def _serve(self, scripted: bool, ready: Future[None]) -> None:
        self._token, self._closing = trio.lowlevel.current_trio_token(), trio.Event()
        try:
            with ExitStack() as stack:
                options: dict[str, Any] = {}
                if scripted:
                    gateway = stack.enter_context(Gateway(lambda request: f"re: {request.prompt}"))
                    home = stack.enter_context(tempfile.TemporaryDirectory())
                    options = {**gateway.options(), "home": home}
                async with dsh_trio.open_harness(**options) as self._harness:
                    ready.set_result(None)
                    await self._closing.wait()
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)


def start_ray(address: str, stack: ExitStack) -> Any:
    """Join a cluster, or start one that sends nothing beyond this machine. Returns `ray`."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # Despite its name, this keeps Ray on loopback on Linux too. Ray reads it on import.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray  # type: ignore[import-not-found, unused-ignore]

    if address != "local":
        ray.init(address=address)
        return ray
    # Even with its reports off, Ray asks three clouds' metadata services where it is, unless it
    # finds this file in its home. So Ray gets a home of its own, and the actors get yours back.
    home = stack.enter_context(tempfile.TemporaryDirectory())
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    stack.callback(ray.shutdown)
    os.environ.update(HOME=home, PYTHONUSERBASE=site.getuserbase())
    # If it found a TPU, Ray would ask Google's metadata service about it.
    ray.init("local", include_dashboard=False, resources={"TPU": 0})
    return ray


def main() -> int:
    parser = argparse.ArgumentParser(description="Fan prompts out over a Ray cluster.")
    parser.add_argument("prompts", nargs="*", help="default: 40 prompts for a scripted model")
    parser.add_argument("--address", default="local", help="the cluster (default: a new one)")
    parser.add_argument("--actors", type=int, default=2)
    args = parser.parse_args()
    prompts = args.prompts or [f"task {number}" for number in range(40)]
    home = Path.home() if args.address == "local" else None
    with ExitStack() as stack:
        ray = start_ray(args.address, stack)
        return fan_out(ray, prompts, args.actors, home, scripted=not args.prompts)


def fan_out(ray: Any, prompts: list[str], actors: int, home: Path | None, *, scripted: bool) -> int:
    actor: Any = ray.remote(Agent)
    actor = actor.options(max_concurrency=RUNS_PER_ACTOR, scheduling_strategy="SPREAD")
    agents = [actor.remote(scripted, home) for _ in range(actors)]
    runs = [agents[index % len(agents)].run.remote(text) for index, text in enumerate(prompts)]
    answered = 0
    for prompt, run in zip(prompts, runs, strict=True):
        try:
            answer = ray.get(run)
        except ray.exceptions.RayError as error:  # One failure does not stop the rest.
            print(f"{prompt!r} failed: {error}")
        else:
            print(f"{prompt!r} -> {answer!r}")
            answered += not scripted or answer == f"re: {prompt}"
    ray.get([agent.close.remote() for agent in agents])
    print(f"{answered} of {len(prompts)} answered")
    return 0 if answered == len(prompts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
