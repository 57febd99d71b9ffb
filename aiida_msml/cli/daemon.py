"""Starts AiiDA's daemon when it is needed."""

import time
from contextlib import suppress

from aiida.brokers.zeromq.broker import ZeromqBroker
from aiida.engine.daemon.client import DaemonException, DaemonTimeoutException, get_daemon_client
from aiida.manage import get_manager

from aiida_msml.engine.errors import CalculationError, InputError

DAEMON_START_SECONDS = 60


def ensure_daemon() -> None:
    profile = get_manager().get_profile()
    if profile is None or profile.process_control_backend is None:
        raise InputError("This profile has no broker, so it cannot run a daemon: use `msml setup --profile NEW_NAME`.")
    if not daemon_is_alive():
        _forget_dead_broker()
        try:
            client = get_daemon_client()
            client.start_daemon(timeout=DAEMON_START_SECONDS)
        except DaemonException as error:
            raise CalculationError(f"The daemon did not start ({error}): see `verdi daemon logshow`.") from None
        # The daemon starts the built-in broker, for which AiiDA would wait only ten seconds.
        broker, deadline = get_manager().get_broker(), time.monotonic() + DAEMON_START_SECONDS
        while broker and not broker.check_service_reachable() and time.monotonic() < deadline:
            time.sleep(0.1)
        # Nothing reads this service. With a space in AiiDA's path it crashes and restarts without end, on half a core.
        with suppress(DaemonException):
            client.call_client({"command": "stop", "properties": {"name": "circusd-stats"}})


def _forget_dead_broker() -> None:
    """A built-in broker that was killed leaves its address behind. A worker that read it would wait there for ever."""
    manager = get_manager()
    broker = manager.get_broker()
    if isinstance(broker, ZeromqBroker) and not broker.check_service_reachable():
        broker._service_sockets_file.unlink(missing_ok=True)
        manager.reset_runner()
        manager.reset_broker()


def daemon_is_alive() -> bool:
    """A pid file outlives a crash or a reboot, so the daemon is asked too. One that is slow to answer is alive."""
    client = get_daemon_client()
    try:
        return client.is_daemon_running and bool(client.get_status())
    except DaemonException as error:
        return isinstance(error, DaemonTimeoutException)
