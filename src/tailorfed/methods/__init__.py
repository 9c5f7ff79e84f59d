"""The methods, and the pieces from which a new one is written."""

from tailorfed.core.batch import Batch
from tailorfed.core.context import ClientContext, ServerContext, StepContext
from tailorfed.core.method import Method
from tailorfed.core.phase import Phase
from tailorfed.core.record import Net, Record
from tailorfed.core.settings import setting
from tailorfed.core.uplink import Each, Mean, Sum
from tailorfed.core.weights import Weights
from tailorfed.methods.centralized import Centralized
from tailorfed.methods.data_sharing import DataSharing
from tailorfed.methods.ditto import Ditto
from tailorfed.methods.domain_adapt import DomainAdapt
from tailorfed.methods.domain_transform import DomainTransform
from tailorfed.methods.faug import FAug
from tailorfed.methods.fd import FD
from tailorfed.methods.fedala import FedALA
from tailorfed.methods.fedamp import FedAMP
from tailorfed.methods.fedasync import FedAsync
from tailorfed.methods.fedavg import FedAvg
from tailorfed.methods.fedavg_ft import FedAvgFT
from tailorfed.methods.fedbabu import FedBABU
from tailorfed.methods.fedbn import FedBN
from tailorfed.methods.fedbuff import FedBuff
from tailorfed.methods.fedcp import FedCP
from tailorfed.methods.fedhealth import FedHealth
from tailorfed.methods.fedmd import FedMD
from tailorfed.methods.fedml import FedML
from tailorfed.methods.fedper import FedPer
from tailorfed.methods.fedproto import FedProto
from tailorfed.methods.fedprox import FedProx
from tailorfed.methods.fedrep import FedRep
from tailorfed.methods.fedrod import FedRoD
from tailorfed.methods.heurfedamp import HeurFedAMP
from tailorfed.methods.hierfavg import HierFAVG
from tailorfed.methods.local import Local
from tailorfed.methods.mocha import Mocha
from tailorfed.methods.per_fedavg import PerFedAvg
from tailorfed.methods.perfit import PerFit
from tailorfed.methods.pfedme import PFedMe
from tailorfed.methods.reptile import Reptile
from tailorfed.methods.robust_fedml import RobustFedML
from tailorfed.methods.scaffold import Scaffold

__all__ = [
    "FD",
    "Batch",
    "Centralized",
    "ClientContext",
    "DataSharing",
    "Ditto",
    "DomainAdapt",
    "DomainTransform",
    "Each",
    "FAug",
    "FedALA",
    "FedAMP",
    "FedAsync",
    "FedAvg",
    "FedAvgFT",
    "FedBABU",
    "FedBN",
    "FedBuff",
    "FedCP",
    "FedHealth",
    "FedMD",
    "FedML",
    "FedPer",
    "FedProto",
    "FedProx",
    "FedRep",
    "FedRoD",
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
    "Reptile",
    "RobustFedML",
    "Scaffold",
    "ServerContext",
    "StepContext",
    "Sum",
    "Weights",
    "setting",
]
