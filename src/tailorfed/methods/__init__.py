"""The methods, and the pieces from which a new one is written."""

from tailorfed.clients.contract import Client, ClientSetup, FitRequest, PredictRequest
from tailorfed.clients.simple import SimpleClient
from tailorfed.core.batch import Batch
from tailorfed.core.context import ClientContext, ServerContext, StepContext
from tailorfed.core.method import Method
from tailorfed.core.optimizers import SGD, Adam, Optimizer
from tailorfed.core.phase import Phase
from tailorfed.core.predictor import Predictor
from tailorfed.core.record import Net, Record
from tailorfed.core.settings import setting
from tailorfed.core.uplink import Each, Mean, Sum
from tailorfed.core.weights import Weights
from tailorfed.methods.apfl import APFL
from tailorfed.methods.auto import Auto
from tailorfed.methods.cda_fedavg import CDAFedAvg
from tailorfed.methods.centralized import Centralized
from tailorfed.methods.dapper import Dapper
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
from tailorfed.methods.feddrift import FedDrift
from tailorfed.methods.fedhealth import FedHealth
from tailorfed.methods.fedmd import FedMD
from tailorfed.methods.fedml import FedML
from tailorfed.methods.fedper import FedPer
from tailorfed.methods.fedproto import FedProto
from tailorfed.methods.fedprox import FedProx
from tailorfed.methods.fedrep import FedRep
from tailorfed.methods.fedrod import FedRoD
from tailorfed.methods.flhc import FLHC
from tailorfed.methods.heurfedamp import HeurFedAMP
from tailorfed.methods.hierfavg import HierFAVG
from tailorfed.methods.hypcluster import HypCluster
from tailorfed.methods.l2gd import L2GD
from tailorfed.methods.local import Local
from tailorfed.methods.mapper import Mapper
from tailorfed.methods.mocha import Mocha
from tailorfed.methods.per_fedavg import PerFedAvg
from tailorfed.methods.perfit import PerFit
from tailorfed.methods.pfedme import PFedMe
from tailorfed.methods.reptile import Reptile
from tailorfed.methods.robust_fedml import RobustFedML
from tailorfed.methods.scaffold import Scaffold
from tailorfed.methods.user_context import UserContext

__all__ = [
    "APFL",
    "FD",
    "FLHC",
    "L2GD",
    "SGD",
    "Adam",
    "Auto",
    "Batch",
    "CDAFedAvg",
    "Centralized",
    "Client",
    "ClientContext",
    "ClientSetup",
    "Dapper",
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
    "FedDrift",
    "FedHealth",
    "FedMD",
    "FedML",
    "FedPer",
    "FedProto",
    "FedProx",
    "FedRep",
    "FedRoD",
    "FitRequest",
    "HeurFedAMP",
    "HierFAVG",
    "HypCluster",
    "Local",
    "Mapper",
    "Mean",
    "Method",
    "Mocha",
    "Net",
    "Optimizer",
    "PFedMe",
    "PerFedAvg",
    "PerFit",
    "Phase",
    "PredictRequest",
    "Predictor",
    "Record",
    "Reptile",
    "RobustFedML",
    "Scaffold",
    "ServerContext",
    "SimpleClient",
    "StepContext",
    "Sum",
    "UserContext",
    "Weights",
    "setting",
]
