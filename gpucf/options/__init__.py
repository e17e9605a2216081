"""Every option, declared once. The command line reads these, so they import nothing heavy."""
