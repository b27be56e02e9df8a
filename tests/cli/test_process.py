import os
import subprocess
import sys

CHECK = """
import os, sys
from mmsgg.cli.process import tune_process
tune_process()
assert "torch" not in sys.modules
print(os.environ["LRU_CACHE_CAPACITY"], os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"])
"""


def test_tuning_needs_no_torch_and_keeps_the_users_values():
    env = os.environ | {"LRU_CACHE_CAPACITY": "7"}
    env.pop("ONEDNN_PRIMITIVE_CACHE_CAPACITY", None)
    assert subprocess.check_output([sys.executable, "-c", CHECK], env=env).split() == [b"7", b"128"]
