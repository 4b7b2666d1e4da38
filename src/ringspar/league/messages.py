"""Converts between the league's protobuf messages and its own types, and downloads members."""

import itertools
import json
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

from ringspar.config.league import Opponent
from ringspar.league.match import Match, MatchAssignment
from ringspar.league.table import LeagueTable, Member
from ringspar.policy.checkpoint import Checkpoint
from ringspar.policy.files import list_policies
from ringspar.policy.inference import Policy
from ringspar.rpc.checkpoints import download_checkpoint
from ringspar.rpc.fields import copy_fields
from ringspar.v1 import league_pb2, worker_pb2
from ringspar.v1.coordinator_pb2 import GetCheckpointRequest
from ringspar.v1.coordinator_pb2_grpc import CoordinatorStub


def encode_league_table(table: LeagueTable) -> league_pb2.League:
    fields = table.model_dump(mode="json", exclude={"opponents"})
    message = ParseDict(fields, league_pb2.League(), ignore_unknown_fields=True)
    message.members.extend(map(encode_member, table.list_members()))
    message.self_play_share = table.self_play_share
    for agent, encoded in zip(table.agents, message.agents, strict=True):
        encoded.member_id = agent.member_id
    probabilities = table.compute_sampling_probabilities().tolist()
    for opponent, share in zip(table.opponents, probabilities, strict=True):
        values = opponent.model_dump() | {"values": [*opponent.parameters.values()], "share": share}
        message.parameter_names[:] = opponent.parameters
        # The typed copy of the parameters has fields only for the built-in game's.
        ParseDict(values, message.opponents.add(), ignore_unknown_fields=True)
    return message


def decode_league_table(message: league_pb2.League) -> LeagueTable:
    table = LeagueTable(**_read_fields(message) | {"opponents": []})
    for row in message.opponents:
        parameters = dict(zip(message.parameter_names, row.values, strict=True))
        table.opponents.append(Opponent.create(row.round, row.name, parameters))
    members = list(map(decode_member, message.members))
    table.exploiters = [member for member in members if member.kind == "exploiter"]
    table.fixed_opponents = [member for member in members if member.kind == "fixed"]
    return table


def encode_member(member: Member) -> league_pb2.LeagueMember:
    return league_pb2.LeagueMember(**vars(member))


def decode_member(message: league_pb2.LeagueMember) -> Member:
    return Member(**_read_fields(message))


def _read_fields(message: Message) -> Any:
    """With sorted keys, because a protobuf map's order varies between processes."""
    fields = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return json.loads(json.dumps(fields, sort_keys=True))


def encode_match_assignment(assignment: MatchAssignment) -> worker_pb2.MatchAssignment:
    match = assignment.match or Match((), 0, 0)
    return copy_fields(
        worker_pb2.MatchAssignment,
        assignment,
        opponents=[worker_pb2.Vector(values=values) for values in match.opponents],
        episodes=match.episodes,
        first_index=match.first_index,
        matchups=itertools.chain(*match.matchups),
        members=map(encode_member, assignment.members),
    )


def decode_match_assignment(message: worker_pb2.MatchAssignment) -> MatchAssignment:
    opponents = tuple(tuple(opponent.values) for opponent in message.opponents)
    matchups = tuple(zip(message.matchups[::2], message.matchups[1::2], strict=True))
    match = Match(opponents, message.episodes, message.first_index, matchups)
    members = tuple(map(decode_member, message.members))
    return copy_fields(
        MatchAssignment, message, match=match if match.size else None, members=members
    )


def download_member(
    stub: CoordinatorStub, run_id: str, member: Member, timeout: float = 120
) -> list[Policy]:
    """Its policy for each side. A failed call raises grpc.RpcError."""
    requests = (GetCheckpointRequest(run_id=run_id, checkpoint_id=i) for i in member.file_ids)
    files = [download_checkpoint(stub, request, timeout=timeout)[0] for request in requests]
    if member.checkpoint_id:
        return list_policies(Checkpoint.from_bytes(files[0]))
    return list(map(Policy.from_bytes, files))
