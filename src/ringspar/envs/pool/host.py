"""In a simulator process: answers a pool's requests with an in-process batch."""

import sys
import traceback
from collections.abc import Callable, Mapping

import numpy as np

from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import Step, step_sides
from ringspar.envs.faults import FailureCounter
from ringspar.envs.gymnasium_base import AdaptedEnv
from ringspar.envs.pool import records
from ringspar.envs.pool.channel import Channel, Header, encode_value
from ringspar.errors import RingsparError

type Method = Callable[..., Header]


class _TracebackPrinter(FailureCounter):
    """Never raises, because the pool counts the faults of all its processes together."""

    def __init__(self) -> None:
        super().__init__("", 0)
        self._printed_stacks: set[str] = set()

    def record_fault(self, cause: str, episode_count: int, *, is_timeout: bool) -> None:
        if (error := sys.exception()) is None:
            return
        # Without the message, which may quote a secret: the pool's caller redacts and logs it.
        stack = "".join(traceback.format_tb(error.__traceback__))
        if stack not in self._printed_stacks:
            self._printed_stacks.add(stack)
            sys.stderr.write(f"Traceback of a simulator's {type(error).__name__}:\n{stack}")


class SimulatorHost:
    def __init__(
        self, make_env: Callable[[int], AdaptedEnv], methods: Mapping[str, Method]
    ) -> None:
        """A request names one of `methods`, or of this class's. An empty header is a step."""
        self._make_env = make_env
        self._methods: dict[str, Method] = {
            "open": self._open_env,
            "reset": self._reset_slots,
            "get_raw_observation": self._get_raw_observation,
            "collect_deviations": lambda: dict(self._env.collect_deviations()),
            **methods,
        }
        self._is_open = False
        self._state_columns: records.Columns = []

    def serve_requests(self, channel: Channel) -> None:
        try:
            while True:
                request, payload = channel.receive_message()
                columns = self._state_columns
                try:
                    if request:
                        response = self._methods[request.pop("method")](**request)
                    else:
                        step = self._step_slots(payload)
                        response = self._describe_step(step)
                        columns = columns + records.list_step_columns(step)
                except RingsparError as error:
                    if cause := error.__cause__:
                        traceback.print_tb(cause.__traceback__)
                    response = {"error": str(error)}
                channel.send_message(response, b"".join([column.tobytes() for column in columns]))
        finally:
            if self._is_open:
                self._env.close()

    def _open_env(self, size: int) -> Header:
        """Returns what the pool needs to allocate its arrays."""
        self._env = env = self._make_env(size)
        env.failure_counter = _TracebackPrinter()
        self._state_columns, self._is_open = records.list_state_columns(env), True
        # A process that has slept has cold caches, so a step makes few calls into NumPy.
        sizes = [len(side.observations) * side.spaces.action_size for side in env.sides]
        values = np.zeros(sum(sizes), np.float32)
        self._action_bytes = values.data.cast("B")
        self._actions = [
            part.reshape(len(side.observations), -1)
            for side, part in zip(env.sides, np.split(values, np.cumsum(sizes)[:-1]), strict=True)
        ]
        sides = [
            {
                "spaces": side.spaces.model_dump(mode="json"),
                "name": side.name,
                "agent_ids": [encode_value(side.get_agent_id(i)) for i in range(side.agent_count)],
            }
            for side in env.sides
        ]
        return {
            "sides": sides,
            "max_episode_steps": env.max_episode_steps,
            "precision_loss": env.precision_loss,
            "is_game": env.outcome_reader is not None,
        }

    def _reset_slots(self, resets: list[tuple[int, int, list[float]]], cancel: bool) -> Header:
        if cancel:
            self._env.cancel_episodes()
        slots, seeds, parameters = map(np.array, zip(*resets, strict=True))
        self._env.reset(slots, InitialConditions(seeds, parameters, np.zeros_like(seeds)))
        return {"faults": list(self._env.take_faults().items())}

    def _step_slots(self, payload: bytes) -> Step:
        self._action_bytes[:] = payload
        return step_sides(self._env, self._actions)

    def _describe_step(self, step: Step) -> Header:
        response: Header = {"faults": list(step.faults.items())} if step.faults else {}
        by_slot = step.by_slot or step
        if any(by_slot.terminated.data) or any(by_slot.truncated.data):
            ended = by_slot.ended.nonzero()[0].tolist()
            response["results"] = [self._describe_episode(slot) for slot in ended]
            if self._env.outcome_reader:
                response["outcome_state"] = self._env.outcome_reader.get_state()
        return response

    def _describe_episode(self, slot: int) -> tuple[int, float, dict[str, float], int]:
        success, metrics, endings = self._env.get_results(np.array([slot]))
        assert endings is not None
        values = {name: float(column[0]) for name, column in metrics.items()}
        return slot, float(success[0]), values, int(endings[0])

    def _get_raw_observation(self, side: int, agent: int) -> Header:
        return {"value": encode_value(self._env.sides[side].get_raw_observation(agent))}
