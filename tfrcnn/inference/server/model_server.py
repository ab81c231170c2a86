"""The server's socket, threads and shutdown."""

import ipaddress
import socket
import threading
from typing import Self

import uvicorn

from tfrcnn.inference.server.application import RequestLimits, create_application
from tfrcnn.inference.server.versions import VersionManager
from tfrcnn.utils.errors import ServerError

SHUTDOWN_TIMEOUT_SECONDS = 30


class ModelServer:
    """A server that runs in background threads until `close`. It is a context manager.

    Attributes:
        page_url: the page on which to try the model.
        url: the model's URL, which `tfrcnn.load` takes.
    """

    def __init__(
        self,
        listener: socket.socket,
        versions: VersionManager,
        model_name: str,
        limits: RequestLimits,
    ) -> None:
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if listener.family == socket.AF_INET6 else address
        self.page_url = f"http://{host}:{port}/"
        self.url = f"{self.page_url}v1/models/{model_name}"
        # Checking the Host header keeps web pages from reaching a loopback server by DNS rebinding.
        hosts = [host, "localhost"] if ipaddress.ip_address(address).is_loopback else ["*"]
        config = uvicorn.Config(
            create_application(versions, model_name, limits, hosts),
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server, self._stop = uvicorn.Server(config), threading.Event()
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._watcher = threading.Thread(
            target=versions.watch_versions, args=[self._stop], daemon=True
        )
        self._thread.start()
        self._watcher.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Blocks until another thread calls `close`, or until KeyboardInterrupt."""
        self._stop.wait()

    def close(self) -> None:
        """Stops accepting connections, and returns when the requests in progress are answered."""
        self._server.should_exit = True
        self._stop.set()
        self._thread.join()
        self._watcher.join()


def create_listener(host: str, port: int) -> socket.socket:
    """Returns a listening socket. Port 0 selects a free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise ServerError(
            f"could not listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    # Accepted sockets inherit this. Without it, each response waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
