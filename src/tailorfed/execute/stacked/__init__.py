"""The backend for GPUs: a step's graph runs on all lanes at once, so each of its operations is one large one."""
