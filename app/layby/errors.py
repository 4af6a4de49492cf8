class StartupError(Exception):
    """Layby can't start. The message is one line that says why, and is all that the user sees."""
