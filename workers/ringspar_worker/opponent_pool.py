"""Downloads league members in the background, and provides them to the episode runner."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ringspar.config.league import LeagueConfig
from ringspar.envs.allow import is_policy_reference
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.players import Opponent, RandomPlayer
from ringspar.league.messages import decode_member
from ringspar.league.opponents import load_opponent
from ringspar.league.table import RANDOM_ID, Member
from ringspar.scenarios.sides import describe_sides
from ringspar.v1.league_pb2 import LeagueMember
from ringspar_worker.coordinator_client.client import CoordinatorClient, wait_for


class OpponentPool:
    """Until a member has been downloaded, its training episodes are self-play."""

    def __init__(
        self, runner: EpisodeRunner, settings: LeagueConfig, client: CoordinatorClient
    ) -> None:
        self._runner, self._settings, self._client = runner, settings, client
        self._sides = sides = describe_sides(runner.env)
        self._fixed: dict[int, Opponent] = {
            member_id: load_opponent(reference, sides)
            for member_id, reference in enumerate(settings.opponents, start=1)
            if not is_policy_reference(reference)
        }
        self._fixed[RANDOM_ID] = {side.name: RandomPlayer for side in sides}
        self._cache: dict[int, Opponent] = {}  # least recently requested first
        self._download: Iterator[bool] = iter(())
        runner.opponents = dict(self._fixed)

    @property
    def opponents(self) -> Mapping[int, Opponent]:
        return self._runner.opponents

    @property
    def has_fixed_opponents(self) -> bool:
        """Nothing may be trained or scored without all of them."""
        return len(self._fixed) > len(self._settings.opponents)

    def request_members(self, messages: Sequence[LeagueMember]) -> None:
        """Call this with each assignment. It never blocks."""
        if next(self._download, None) is None:
            missing = (message for message in messages if not self._touch_member(message.member_id))
            self._download = self.load_members(list(map(decode_member, missing)))
            next(self._download, None)

    def load_members(self, members: Iterable[Member]) -> Iterator[bool]:
        """One at a time, so that other calls are not delayed. A failed download is skipped."""
        for member in [member for member in members if not self._touch_member(member.member_id)]:
            if policies := (yield from wait_for(self._client.get_member_policies(member))):
                if member.kind == "fixed":
                    opponent = load_opponent(member.name, self._sides, policies)
                    self._fixed[member.member_id] = opponent
                else:
                    self._cache[member.member_id] = {str(p.side): p for p in policies}
                if len(self._cache) > 2 * (self._settings.agents + self._settings.exploiters):
                    del self._cache[next(iter(self._cache))]
                self._runner.opponents = self._fixed | self._cache

    def _touch_member(self, member_id: int) -> bool:
        """Mark it as recently used, and return whether it is loaded."""
        if member_id in self._cache:
            self._cache[member_id] = self._cache.pop(member_id)
        return member_id in self.opponents
