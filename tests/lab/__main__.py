"""Fails, with the reason, if this machine cannot run the lab."""

import sys

from tests.lab.host import why_unusable

if reason := why_unusable():
    sys.exit(f"The lab cannot run here: {reason}.")
