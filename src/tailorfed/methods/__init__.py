"""The methods, and the pieces from which a new one is written."""

from tailorfed.core.batch import Batch
from tailorfed.core.context import ClientContext, ServerContext, StepContext
from tailorfed.core.method import Method
from tailorfed.core.phase import Phase
from tailorfed.core.record import Net, Record
from tailorfed.core.settings import setting
from tailorfed.core.uplink import Each, Mean, Sum
from tailorfed.core.weights import Weights
from tailorfed.methods.ditto import Ditto
from tailorfed.methods.fedamp import FedAMP
from tailorfed.methods.fedasync import FedAsync
from tailorfed.methods.fedavg import FedAvg
from tailorfed.methods.fedavg_ft import FedAvgFT
from tailorfed.methods.fedbuff import FedBuff
from tailorfed.methods.fedcp import FedCP
from tailorfed.methods.fedmd import FedMD
from tailorfed.methods.fedper import FedPer
from tailorfed.methods.fedprox import FedProx
from tailorfed.methods.fedrep import FedRep
from tailorfed.methods.heurfedamp import HeurFedAMP
from tailorfed.methods.hierfavg import HierFAVG
from tailorfed.methods.local import Local
from tailorfed.methods.mocha import Mocha
from tailorfed.methods.per_fedavg import PerFedAvg
from tailorfed.methods.perfit import PerFit
from tailorfed.methods.pfedme import PFedMe

__all__ = [
    "Batch",
    "ClientContext",
    "Ditto",
    "Each",
    "FedAMP",
    "FedAsync",
    "FedAvg",
    "FedAvgFT",
    "FedBuff",
    "FedCP",
    "FedMD",
    "FedPer",
    "FedProx",
    "FedRep",
    "HeurFedAMP",
    "HierFAVG",
    "Local",
    "Mean",
    "Method",
    "Mocha",
    "Net",
    "PFedMe",
    "PerFedAvg",
    "PerFit",
    "Phase",
    "Record",
    "ServerContext",
    "StepContext",
    "Sum",
    "Weights",
    "setting",
]
