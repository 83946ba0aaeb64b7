"""The two failures that reach a user as one line instead of a traceback."""


class InputError(ValueError):
    """An option, config or file is wrong. The command line exits with status 2."""


class RunError(RuntimeError):
    """The input was fine, but the run could not finish. The command line exits with status 1."""
