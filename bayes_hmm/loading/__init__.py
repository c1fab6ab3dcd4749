"""Reading a saved fit, of this format or an earlier one."""
