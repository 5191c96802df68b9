"""The Python API: one module for each verb, and the folders that they share."""

import os

type StrPath = str | os.PathLike[str]
