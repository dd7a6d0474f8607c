"""Amounts of money, in the one currency that RUSSET_CURRENCY names.

They are floats, since a token costs far less than a cent and SQLite has no exact decimals. Every sum is
rounded to nine decimals before it is compared or shown, so that ten costs of 0.1 do spend a budget of 1.
"""

import argparse
import re
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from hosting.core.environment import gateway_settings

DECIMALS = 9
MOST = 10**12


def money_field(help_text: str) -> "models.FloatField[Any, Any]":
    bounds = [MinValueValidator(0), MaxValueValidator(MOST)]
    return models.FloatField(null=True, blank=True, validators=bounds, help_text=help_text)


def rounded(amount: float) -> float:
    return round(amount, DECIMALS)


def in_words(amount: float) -> str:
    """Such as 1,234.50 USD. Below 1 it keeps three digits, so that one request's cost does not read as 0."""
    digits = f"{float(f'{amount:.3g}'):.{DECIMALS}f}".rstrip("0").ljust(4, "0")
    return f"{digits if amount < 1 else f'{amount:,.2f}'} {gateway_settings.currency}"


def money_argument(text: str) -> float | None:
    """For a command's option. A comma is refused, since 1,250 means different amounts to different people."""
    plain = text.upper().replace(gateway_settings.currency.upper(), "").strip().strip("$€£¥ ")
    if plain == "NONE":
        return None
    if not re.fullmatch(r"([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(E-?[0-9]{1,2})?", plain):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an amount. Write 1250.50, with no comma, or `none`"
        )
    return float(plain)
