"""The errors that a user can mend. Each message gives the value, the rule and the cure."""

import signal


class GpucfError(Exception):
    """Base of them all; the command line prints these without a traceback."""


class OptionError(GpucfError, ValueError):
    """An option, or a combination of options, cannot be used."""


class DataError(GpucfError, ValueError):
    """Ratings or ids are missing, malformed or ambiguous."""


class ModelFileError(GpucfError, ValueError):
    """A model or checkpoint file is missing, damaged, foreign or too new."""


class OutputError(GpucfError, OSError):
    """A result cannot be written."""


class StaleModelError(OutputError):
    """An updated model would overwrite a file that has changed since the model came from it."""


class StoreError(GpucfError, OSError):
    """An object store cannot be reached, or refuses to give what it holds."""


class SetupError(GpucfError, RuntimeError):
    """A device, a library or a launcher that the job needs is not usable."""


class TooLargeError(GpucfError, MemoryError):
    """The job does not fit in the memory of the host or the GPU."""


class TrainingError(GpucfError, RuntimeError):
    """Training ended without a usable model."""


class DivergenceError(TrainingError):
    """The parameters grew without bound."""


class PreemptedError(TrainingError):
    """The job was told to stop, and has saved its progress."""

    exit_status = 128 + signal.SIGTERM


class RegressionError(GpucfError):
    """A new model is worse than the one that it would replace, or cannot be shown not to be."""
