"""Starts AiiDA's daemon when it is needed."""

from aiida.engine.daemon.client import DaemonException, DaemonTimeoutException, get_daemon_client
from aiida.manage import get_manager

from aiida_msml.engine.errors import CalculationError, InputError

DAEMON_START_SECONDS = 60


def ensure_daemon() -> None:
    profile = get_manager().get_profile()
    if profile is None or profile.process_control_backend is None:
        raise InputError("This profile has no broker, so it cannot run a daemon: use `msml setup --profile NEW_NAME`.")
    if not daemon_is_alive():
        try:
            get_daemon_client().start_daemon(timeout=DAEMON_START_SECONDS)
        except DaemonException as error:
            raise CalculationError(f"The daemon did not start ({error}): see `verdi daemon logshow`.") from None


def daemon_is_alive() -> bool:
    """A pid file outlives a crash or a reboot, so the daemon is asked too. One that is slow to answer is alive."""
    client = get_daemon_client()
    try:
        return client.is_daemon_running and bool(client.get_status())
    except DaemonException as error:
        return isinstance(error, DaemonTimeoutException)
