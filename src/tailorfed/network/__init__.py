"""Real federations. A coordinator and its edges run the engine, over HTTPS, for members on other machines.

docs/reference/protocol.md has the protocol.
"""

from importlib.util import find_spec

from tailorfed.errors import InputError

for _needed in ("cryptography", "fastapi", "httptools", "httpx", "prometheus_client", "uvicorn"):
    if find_spec(_needed) is None:
        raise InputError(
            f'Training across machines needs {_needed}, which is not installed. In a clone: pip install ".[network]"'
        )
