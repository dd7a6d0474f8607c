"""Decides which of the workers in Redis a gateway believes. Anybody may have written what is there.

- A heartbeat is genuine if it opens with the key for its name and salt. That takes no database, so even the
  holder of an invitation that is long gone can be told, under seal, why it is refused.
- A genuine worker is admitted while its invitation stands, once it has echoed one of this process's latest
  beats. A recording cannot do that.
- The invitation, and not the worker, says what the worker is called and what it may serve.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from inference.fleet.messages import Heartbeat, Verdict
from inference.fleet.registry import Member
from inference.fleet.seals import ReplayError, Sealer, SealError, split_label
from inference.fleet.tokens import Invitation
from inference.status import HostStatus
from inference.version import PROTOCOL_VERSION, UNKNOWN_PROTOCOL

FRESH_BEATS = 8  # Fewer than fit in a silence, so the last heartbeat of a dead worker cannot revive it.
REPLACED = "Its invitation was replaced by a newer one, or forgotten."
UNREADABLE = "Its token was not made with this installation's secret key."


@dataclass(slots=True)
class _Applicant:
    member: Member  # As of its latest genuine heartbeat.
    heartbeat: Heartbeat
    salt: str
    key: bytes
    first_seen_at: float
    is_alive: bool = False


class Gate:
    def __init__(self, sealer: Sealer, key_of: Callable[[str, str], bytes]) -> None:
        """`key_of` takes a worker's name and salt."""
        self._sealer = sealer
        self._key_of = key_of
        self._invitations: Mapping[str, Invitation] = {}
        self._read_at = 0.0
        self._applicants: dict[str, _Applicant] = {}  # By address.
        self._unreadable: list[Member] = []
        self._mismatched: list[Member] = []

    def set_invitations(self, invitations: Mapping[str, Invitation], read_at: float) -> None:
        """By name. `read_at` is when the reading began: whoever came later may have a newer one."""
        self._invitations, self._read_at = invitations, read_at

    def hear(self, members: Iterable[Member], beats: int, keep: Collection[str] = ()) -> None:
        """Takes what Redis lists now. Of those that it does not list, only the addresses in `keep` stay."""
        self._unreadable, self._mismatched = [], []
        addresses = set(keep)
        for member in members:
            addresses.add(member.address)
            if member.protocol != PROTOCOL_VERSION:
                self._mismatched.append(member)
                continue
            try:
                self._open(member, beats)
            except ReplayError:  # It has not beaten since the last look.
                pass
            except SealError:
                self._unreadable.append(member)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                self._mismatched.append(member._replace(protocol=UNKNOWN_PROTOCOL))
        self._applicants = {at: each for at, each in self._applicants.items() if at in addresses}

    def forget(self, address: str) -> None:
        """It must prove again that it is alive."""
        self._applicants.pop(address, None)

    def admitted(self) -> Iterator[tuple[Member, Heartbeat]]:
        for applicant in self._applicants.values():
            if applicant.is_alive and self._verdict(applicant).accepted:
                yield applicant.member, _as_invited(applicant, self._invitations[applicant.member.name])

    def incompatible(self) -> Iterator[tuple[Member, Heartbeat]]:
        """Known workers of another protocol. Nothing proves their word, so they are only listed."""
        for member in self._mismatched:
            if (invitation := self._invitations.get(member.name)) and not invitation.refusal:
                status = HostStatus(name=member.name, version=member.version, protocol=member.protocol)
                yield member, Heartbeat(status)

    def refused(self) -> dict[str, str]:
        """Why each is kept out, by name."""
        reasons = {each.member.name: self._verdict(each).refusal for each in self._applicants.values()}
        return {each.name: UNREADABLE for each in self._unreadable} | {n: r for n, r in reasons.items() if r}

    @property
    def is_waiting(self) -> bool:
        """Whether a worker that may yet be admitted has still to echo a beat."""
        return any(not (each.is_alive or self._verdict(each).refusal) for each in self._applicants.values())

    def genuine(self) -> dict[str, str]:
        """The salts of the workers whose heartbeats open, by name."""
        return {each.member.name: each.salt for each in self._applicants.values()}

    def invitation_of(self, address: str) -> Invitation | None:
        """None unless it stands."""
        applicant = self._applicants.get(address)
        if applicant and self._verdict(applicant).accepted:
            return self._invitations[applicant.member.name]
        return None

    def key_for(self, address: str) -> bytes | None:
        """None unless its invitation stands, so that nothing passes to or from any other."""
        return self._applicants[address].key if self.invitation_of(address) else None

    def verdicts(self) -> bytes:
        """A gateway's heartbeat: a sealed verdict for each worker, or an empty one if it shares no key."""
        sealed = {
            address: self._sealer.seal(each.key, "verdict", address, msgspec.json.encode(self._verdict(each)))
            for address, each in self._applicants.items()
        }
        return msgspec.msgpack.encode({each.address: b"" for each in self._unreadable} | sealed)

    def _open(self, member: Member, beats: int) -> None:
        salt, sealed = split_label(member.body)
        known = self._applicants.get(member.address)
        if not member.address.startswith(f"{member.name}:") or (known and known.salt != salt):
            raise SealError  # It claims the address of another.
        key = self._key_of(member.name, salt)
        opened = self._sealer.open(key, "heartbeat", member.address, sealed)
        # PostgreSQL takes no NUL, and one worker's status is stored together with the others'.
        heartbeat = msgspec.json.decode(opened.replace(rb"\u0000", rb"\ufffd"), type=Heartbeat)
        applicant = known or _Applicant(member, heartbeat, salt, key, time.monotonic())
        applicant.member, applicant.heartbeat = member, heartbeat
        echo = heartbeat.echoes.get(self._sealer.address)
        applicant.is_alive |= echo is not None and 0 <= beats - echo <= FRESH_BEATS
        self._applicants[member.address] = applicant

    def _verdict(self, applicant: _Applicant) -> Verdict:
        invitation = self._invitations.get(applicant.member.name)
        if invitation and invitation.salt == applicant.salt:
            return Verdict(not invitation.refusal, invitation.refusal)
        return Verdict(False, REPLACED if self._read_at > applicant.first_seen_at else "")


def _as_invited(applicant: _Applicant, invitation: Invitation) -> Heartbeat:
    """What a worker says of models that it may not serve must not reach the catalog, routing or alerts."""
    status = applicant.heartbeat.status
    status = replace(
        status,
        name=applicant.member.name,
        version=applicant.member.version,
        only_models=invitation.models,
        models=tuple(each for each in status.models if invitation.allows(each.name)),
        crashes={name: count for name, count in status.crashes.items() if invitation.allows(name)},
    )
    return replace(applicant.heartbeat, status=status)
