"""How data differs across clients and over time. Rows stay in `client`; `server` judges their `messages`."""
