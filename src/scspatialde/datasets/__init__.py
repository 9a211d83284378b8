"""Simulated studies with known truth. Nothing is downloaded."""

from ._cell_study import cell_study
from ._cell_type_study import cell_type_study
from ._degman_paper import degman_paper
from ._network_cohort import network_cohort
from ._patient_cohort import patient_cohort
from ._spatialdenet_paper import spatialdenet_paper
from ._time_course import time_course
from ._tissue_study import tissue_study

__all__ = [
    "cell_study",
    "cell_type_study",
    "degman_paper",
    "network_cohort",
    "patient_cohort",
    "spatialdenet_paper",
    "time_course",
    "tissue_study",
]
