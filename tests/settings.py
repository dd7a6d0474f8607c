"""Django's settings for tests that run in this process: the product's, on a data folder of their own."""

import atexit
import os
import shutil
import tempfile

for _name in [name for name in os.environ if name.startswith("RUSSET_")]:
    del os.environ[_name]
os.environ["RUSSET_HOME"] = tempfile.mkdtemp(prefix="russet-tests-")
atexit.register(shutil.rmtree, os.environ["RUSSET_HOME"], ignore_errors=True)

from hosting.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Otherwise each test client begins by listing every static file.
