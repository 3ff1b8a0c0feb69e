"""What users can set: `declared` lists the settings, `resolve` checks and combines them."""

from patchwhite.settings.declared import ABOUT, FitSettings, Settings, in_stages
from patchwhite.settings.resolve import resolve

__all__ = ["ABOUT", "FitSettings", "Settings", "in_stages", "resolve"]
