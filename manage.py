#!/usr/bin/env python
"""Django's command line. `russet` is the same with a shorter menu, and migrates before it starts."""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "hosting.settings")
    execute_from_command_line(sys.argv)
