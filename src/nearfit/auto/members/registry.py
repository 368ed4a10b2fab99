"""Every kind of member, in the order in which they are shown."""

from nearfit.auto.members.base import Member
from nearfit.auto.members.local import Local
from nearfit.auto.members.ridge import Linear
from nearfit.auto.members.vote import Vote

MEMBERS: dict[str, type[Member]] = {kind.name: kind for kind in (Vote, Local, Linear)}
