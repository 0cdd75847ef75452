"""The releases whose folders and public surface today's code must keep, by name."""

from tests.compat.release_1 import cases as release_1
from tests.compat.release_2 import cases as release_2
from tests.compat.release_3 import cases as release_3

RELEASES = {
    "release_1": release_1.RELEASE,
    "release_2": release_2.RELEASE,
    "release_3": release_3.RELEASE,
}
