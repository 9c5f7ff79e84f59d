"""A real nginx and a small SOCKS server, both on loopback."""

import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

from federations import free_port, until

# The inner server always compresses, as some proxies do, whatever the member has asked for.
_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format short '$request_method $uri $status $sent_http_content_type $sent_http_content_encoding';
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    proxy_http_version 1.1;
    client_max_body_size {most_upload};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {chain};
        ssl_certificate_key {chain};
        access_log access.log short;
        location / {{
            proxy_set_header Accept-Encoding gzip;
            proxy_pass http://127.0.0.1:{inner};
        }}
    }}
    server {{
        listen 127.0.0.1:{inner};
        gzip on;
        gzip_types *;
        gzip_min_length 1;
        location / {{
            proxy_pass https://127.0.0.1:{upstream};
        }}
    }}
}}
"""


class Nginx:
    def __init__(self, program, folder, chain, upstream, most_upload="100m"):
        self.port, self._program, self._folder = free_port(), program, folder
        folder.mkdir()
        ports = {"port": self.port, "inner": free_port(), "upstream": upstream}
        (folder / "nginx.conf").write_text(_CONFIG.format(chain=chain, most_upload=most_upload, **ports))

    def __enter__(self):
        self._process = subprocess.Popen([self._program, "-p", self._folder, "-c", "nginx.conf", "-e", "error.log"])
        until(lambda: (self._folder / "nginx.pid").exists() or self._process.poll() is not None)
        assert self._process.poll() is None, (self._folder / "error.log").read_text()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        (self._folder / "nginx.pid").unlink()

    def restart(self):
        """It reads the certificate again, and no connection outlasts that."""
        self.__exit__()
        self.__enter__()

    @property
    def requests(self):
        return (self._folder / "access.log").read_text().splitlines()


def _copy(source, target):
    with suppress(OSError):
        while chunk := source.recv(2**16):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def socks_proxy(port):
    """Its address, and the hosts that were asked for. It connects all to that port of loopback, or refuses for None."""
    hosts = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):  # RFC 1928
            def read(size):
                return self.request.recv(size, socket.MSG_WAITALL)

            read(read(2)[1])
            self.request.sendall(b"\x05\x00")
            hosts.append(read(read(5)[4] + 2)[:-2].decode())
            self.request.sendall(bytes([5, 0 if port else 2, 0, 1, 0, 0, 0, 0, 0, 0]))
            if port:
                with socket.create_connection(("127.0.0.1", port)) as server:
                    threading.Thread(target=_copy, args=(self.request, server), daemon=True).start()
                    _copy(server, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"socks5://127.0.0.1:{proxy.server_address[1]}", hosts
        finally:
            proxy.shutdown()
