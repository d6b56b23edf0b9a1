"""Holds all of Pacebot's folders once it is installed. Start with `launcher/`."""
# ruff: noqa: PTH100, PTH112

import os

if not os.path.isdir(f"{__path__[0]}/launcher"):  # an editable install, which leaves them in the checkout
    __path__ = [os.path.abspath(f"{__path__[0]}/../../..")]
