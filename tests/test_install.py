import os
import subprocess
import sys
from pathlib import Path

import raysample
from tests.needs import need

READ_ONLY = 'mount --bind "$0" "$0"; mount -o remount,ro,bind "$0"; exec "$@"'
SHUFFLE = """
import numpy as np
from raysample.kernels import random
assert sorted(random.shuffle(1, np.arange(5), 5)) == [0, 1, 2, 3, 4]
"""


def test_a_read_only_install_caches_its_kernels_elsewhere_or_not_at_all(tmp_path):
    package, unshare = Path(raysample.__file__).parent, ["unshare", "--map-root-user", "--mount"]
    need(subprocess.run([*unshare, "true"]).returncode == 0, "mount namespaces are not available")
    command = [*unshare, "sh", "-ec", READ_ONLY, package, sys.executable, "-c", SHUFFLE]
    for cache in (tmp_path, package / "cache"):
        subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(cache)}, check=True)
    assert list(tmp_path.rglob("*shuffle*.nbi"))
