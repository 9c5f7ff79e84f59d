# A coordinator in a container. See docs/how-to/deploy.md.

name: tailorfed

services:
  coordinator:
    build:
      context: ..
      dockerfile: deploy/Containerfile
      args:
        - PIP_EXTRA_INDEX_URL
    command:
      - serve
      - /var/lib/tailorfed/home
      - --listen=0.0.0.0:8443
      - --public-url=${PUBLIC_URL:?Put the address that members use into .env, as PUBLIC_URL=https://HOST:8443}
      - --log-format=json
    ports:
      - "8443:8443"
    volumes:
      - state:/var/lib/tailorfed
      - backups:/var/backups/tailorfed
    healthcheck:
      # The certificate is not checked, since it may be for the public name alone.
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("https://127.0.0.1:8443/health", verify=False, trust_env=False).raise_for_status()
      interval: 30s
      start_period: 60s
    restart: unless-stopped
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    ulimits:
      nofile: 65536

volumes:
  state:
  backups:
