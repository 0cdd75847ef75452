"""The releases whose folders and public surface today's code must keep, by name."""

from tests.compat.release_1 import cases as release_1
from tests.compat.release_2 import cases as release_2

RELEASES = {"release_1": release_1.RELEASE, "release_2": release_2.RELEASE}
