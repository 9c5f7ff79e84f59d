"""Methods that give each client a whole model of its own, which is tied to a shared one."""
