"""The gateway's part in a channel between two workers: it decides who may talk, and makes their key."""

import ipaddress
import secrets
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from inference.checkpoints import hub_ids
from inference.fleet.channels import ID_BYTES
from inference.fleet.gate import Gate
from inference.fleet.messages import AskForPeers, Grant, Introductions, Order
from inference.fleet.peers import Peer
from inference.jobs import ModelSpec

MAX_INTRODUCTIONS = 16


def introduce(
    asker: Peer, ask: AskForPeers, specs: Iterable[ModelSpec], peers: Iterable[Peer], gate: Gate
) -> Iterator[tuple[str, Order]]:
    """What to send to which address. `specs` are those that this gateway has given the asker."""

    def may_serve(peer: Peer) -> bool:
        invitation = gate.invitation_of(peer.member.address)
        return invitation is not None and invitation.allows(ask.model)

    def lacks_it(peer: Peer) -> bool:
        return all(each.name != ask.model for each in peer.heartbeat.status.models)

    specs = [spec for spec in specs if spec.name == ask.model]
    others = [peer for peer in peers if peer is not asker and ask.worker in ("", peer.member.name)]
    able = (
        [peer for peer in others if may_serve(peer) and _listens(peer)] if specs and may_serve(asker) else []
    )
    sources = tuple({source for spec in specs for source in hub_ids(spec)})
    grants = []
    for peer in sorted(able, key=lacks_it)[:MAX_INTRODUCTIONS]:
        id, key = secrets.token_bytes(ID_BYTES), secrets.token_bytes(32)
        grant = Grant(id, key, ask.model, sources, peer.member.name, peer.heartbeat.endpoint)
        grants.append(grant)
        yield peer.member.address, replace(grant, peer=asker.member.name)
    yield asker.member.address, Introductions(ask.number, tuple(grants))


def _listens(peer: Peer) -> bool:
    host, port = peer.heartbeat.endpoint
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return 0 < port < 2**16 and not peer.departed
