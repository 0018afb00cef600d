import subprocess
import sys
from pathlib import Path

import psutil
import pytest

_SCRIPT = """
import os, signal, sys, time
from hepmva.execution.executors import open_executor

signal.signal(signal.SIGINT, signal.default_int_handler)
with open_executor(None, sys.argv[1]) as executor:
    executor.get_slot_count()
    client = executor.connection.client
    nanny_pid = client.submit(os.getppid).result()
    running = client.submit(time.sleep, 3600)
    print(nanny_pid, client.security.tls_client_key, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def start_script(tmp_path):
    """Start a script without a main guard, whose cluster runs a task until the script's stdin is closed."""
    scripts = []

    def start(section, **options):
        path = tmp_path / "script.py"
        path.write_text(_SCRIPT)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        script = subprocess.Popen(
            [sys.executable, path, section], text=True, start_new_session=True, **pipes, **options
        )
        scripts.append(script)
        nanny_pid, _, key_path = script.stdout.readline().rstrip("\n").partition(" ")
        assert nanny_pid, script.stderr.read()
        nanny = psutil.Process(int(nanny_pid))
        return script, [*psutil.Process(script.pid).children(True), nanny, *nanny.children()], Path(key_path)

    yield start
    for script in scripts:
        with script:
            script.kill()
