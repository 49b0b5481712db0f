"""Goals: commands that must pass before a turn is done, and attempts that race to pass one."""
