"""Every kind of member, in the order in which they are shown."""

from nearfit.auto.members.base import Member
from nearfit.auto.members.graphs import SubtreeKernel, SubtreeRidge
from nearfit.auto.members.kernel import LaplaceKernel, MaternKernel
from nearfit.auto.members.local import Local
from nearfit.auto.members.logarithmic import LogLinear
from nearfit.auto.members.logistic import Logistic
from nearfit.auto.members.ridge import Linear
from nearfit.auto.members.series import ConvolutionRidge
from nearfit.auto.members.strings import PositionRidge, RunRidge
from nearfit.auto.members.trees import BoostedTrees, RandomTrees
from nearfit.auto.members.vectors import VectorKernel
from nearfit.auto.members.vote import Vote

MEMBERS: tuple[type[Member], ...] = (
    Vote,
    Local,
    Linear,
    Logistic,
    LogLinear,
    ConvolutionRidge,
    RunRidge,
    PositionRidge,
    SubtreeRidge,
    LaplaceKernel,
    MaternKernel,
    VectorKernel,
    SubtreeKernel,
    BoostedTrees,
    RandomTrees,
)
# What `members=` takes, with the words for a reader. Several kinds may share a name.
TITLES = {kind.name: kind.title for kind in MEMBERS}
