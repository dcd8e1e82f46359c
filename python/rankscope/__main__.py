"""`python -m rankscope` is the command."""

import os
import sys

from ._command import command_path

os.execv(command_path(), ["rankscope", *sys.argv[1:]])
