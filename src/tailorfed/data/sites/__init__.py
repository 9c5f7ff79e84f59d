"""One schema for a team whose members each hold only their own file: the one that a simulation of them would get."""

from tailorfed.data.sites.agreement import Agreement, agree
from tailorfed.data.sites.consent import describe_profile
from tailorfed.data.sites.outline import Outline, check_fits, check_fits_schema, outline_of
from tailorfed.data.sites.profile import Profile
from tailorfed.data.sites.site import SiteData

__all__ = [
    "Agreement",
    "Outline",
    "Profile",
    "SiteData",
    "agree",
    "check_fits",
    "check_fits_schema",
    "describe_profile",
    "outline_of",
]
