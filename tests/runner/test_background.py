import os
import signal
import threading

import pytest

from pgjax.runner.background import has_abandoned_tasks, wait_interruptibly


def test_sigint_abandons_a_blocked_call():
    release_event = threading.Event()

    def signal_and_block():
        os.kill(os.getpid(), signal.SIGINT)
        release_event.wait(timeout=60)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            wait_interruptibly(signal_and_block)
        assert has_abandoned_tasks()
    finally:
        release_event.set()
        signal.signal(signal.SIGINT, previous_handler)
