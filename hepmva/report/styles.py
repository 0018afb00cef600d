"""The names of the figure styles. The config schema imports this module, so it must not import matplotlib."""

from typing import Literal

type Style = Literal["plain", "ATLAS", "CMS", "LHCb", "ALICE"]
