"""One schema for a team whose members each hold only their own file: the one that a simulation of them would get."""

from tailorfed.data.site_checks.differences import Difference, refusal
from tailorfed.data.site_checks.outline import Outline
from tailorfed.data.site_checks.profile import Misfit, Profile
from tailorfed.data.sites.agreement import Agreement, Survey
from tailorfed.data.sites.site import SiteData
from tailorfed.data.survey.questions import Question

__all__ = ["Agreement", "Difference", "Misfit", "Outline", "Profile", "Question", "SiteData", "Survey", "refusal"]
