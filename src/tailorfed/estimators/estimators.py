"""`FederatedClassifier` and `FederatedRegressor`."""

from __future__ import annotations

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tailorfed.data.names.classes import RARE_CLASS, class_places
from tailorfed.data.new_rows import NewRows
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import some_of
from tailorfed.errors import InputError, did_you_mean
from tailorfed.estimators.inputs import Inputs, class_names, names_of
from tailorfed.experiment.opening import open_run
from tailorfed.experiment.output import prediction
from tailorfed.experiment.planning.client_models import Models
from tailorfed.experiment.running import Methods, run
from tailorfed.option_names import python_api

_ONLY_CLIENT = "all"
_MOST_AVERAGED = 32  # models, for a row whose client is not known


class _FederatedEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

    __metadata_request__fit: ClassVar = {"clients": True, "people": True}
    __metadata_request__predict: ClassVar = {"clients": True}
    __metadata_request__score: ClassVar = {"clients": True}

    def __init__(
        self,
        method: Methods | None = None,
        *,
        model: Models = "mlp",
        client: str | int | None = None,
        rounds: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.model = model
        self.client = client
        self.rounds = rounds
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.random_state = random_state
        self.options = options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def __getstate__(self) -> dict[str, Any]:
        """Holds the run's files, since its folder is a temporary one. They include no rows and no checkpoints."""
        state = dict(super().__getstate__())
        if result := state.pop("result_", None):
            files = (path for path in result.path.rglob("*") if path.suffix in (".json", ".toml", ".safetensors"))
            kept = (path for path in files if path.name != "outcome.safetensors")
            state["_files"] = {path.relative_to(result.path).as_posix(): path.read_bytes() for path in kept}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("_files", None)
        super().__setstate__(state)
        if files is None:
            return
        folder = Path(tempfile.mkdtemp(prefix="tailorfed-"))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        model, methods = self._code
        self.result_ = open_run(folder, model=model, methods=methods)
        weakref.finalize(self.result_, shutil.rmtree, folder, ignore_errors=True)

    def _rows(self, X: Any, clients: Any, reset: bool) -> tuple[pd.DataFrame, np.ndarray | None]:
        """Returns the features, and each row's client if it is named."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if X.empty:
                raise InputError(f"X has the shape {X.shape}. Give at least one row and one column.")
            frame = X
        else:
            dtype = "numeric" if self.client is None else None
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite="allow-nan"))
        names = list(getattr(self, "feature_names_in_", [f"x{at}" for at in range(frame.shape[1])]))
        frame = frame.set_axis(names, axis=1)
        if self.client is not None:
            is_place = isinstance(self.client, int | np.integer) and -len(names) <= self.client < len(names)
            column = names[int(self.client)] if is_place else self.client
            if column not in names:
                raise InputError(f"X has no column {self.client!r}. {did_you_mean(str(self.client), names)}")
            clients = frame[column] if clients is None else clients
            frame = frame.drop(columns=column).infer_objects()
        return frame, None if clients is None else names_of(clients, "clients", len(frame))

    def _target(self, y: Any) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(y, dtype=None, ensure_2d=False, input_name="y"), warn=True)

    def _train(self, X: Any, y: pd.Series, clients: Any, people: Any, task: str) -> None:
        self.__dict__.pop("result_", None)
        features, names = self._rows(X, clients, reset=True)
        check_consistent_length(features, y)
        if len(y) == 1:
            raise InputError("There is only 1 sample, which is too few to learn from.")
        if names is None:
            names = np.full(len(y), _ONLY_CLIENT, dtype=object)
        owners = pd.Series(names, name=self.client if isinstance(self.client, str) else "client")
        persons = None if people is None else names_of(people, "people", len(y))
        options = {"task": task, "test_share": 0, "baselines": False, "quiet": True, **(self.options or {})}
        reading = {name: options.pop(name) for name in DataOptions.model_fields if name in options}
        self._inputs = Inputs(features, has_names=hasattr(self, "feature_names_in_"))
        data = self._inputs.dataset(features, y, owners, persons, reading)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        training = {name: getattr(self, name) for name in ("rounds", "epochs", "batch_size", "lr")}
        result = run(data, self.method, model=self.model, **training | {"seed": seed} | options)
        result.stored.label(None)  # raises if training failed
        self._code: tuple[Models, Methods] = (self.model, self.method or ())
        self.clients_ = np.array(result.clients, dtype=object)
        self.result_ = result

    def _values(self, X: Any, clients: Any) -> np.ndarray:
        """Returns what the task decodes. A row of an unknown client gets the mean of the clients' predictions."""
        check_is_fitted(self)
        stored = self.result_.stored
        features, names = self._rows(X, clients, reset=False)
        x = self._inputs.encode(features, stored.schema)
        owners = self._owners(names, len(x))
        label = stored.label(None)

        def of_client(client: int, rows: np.ndarray) -> np.ndarray:
            predictor = stored.kept_predictor(client, label)
            return prediction.predict(
                NewRows(x[rows]), client, stored.clients, stored.schema, lambda _: predictor
            ).values

        parts = []
        for owner in np.unique(owners).tolist():
            rows = owners == owner
            if owner >= 0:
                parts.append(of_client(owner, rows))
                continue
            sizes = np.array([client["n_train"] for client in stored.results["methods"][label]["clients"].values()])
            largest = np.argsort(-sizes, kind="stable")[:_MOST_AVERAGED].tolist()
            parts.append(np.average([of_client(client, rows) for client in largest], axis=0, weights=sizes[largest]))
        # The models have the digits of float32, and more would show rounding that depends on the other rows.
        return np.concatenate(parts)[np.argsort(np.argsort(owners, kind="stable"))].astype(np.float32)

    def _owners(self, names: np.ndarray | None, rows: int) -> np.ndarray:
        """Returns each row's client, or -1 where it is not known."""
        known = self.result_.clients
        if len(known) == 1:
            return np.zeros(rows, int)
        if names is None:
            warnings.warn(
                "The rows name no clients, so they get the mean of the clients' predictions, and not their own. Pass "
                "`clients`, or keep the clients in X and name that column with `client`.",
                stacklevel=4,
            )
            return np.full(rows, -1)
        distinct, name_of = np.unique(names, return_inverse=True)
        numbers = np.full(len(distinct), -1)
        for at, name in enumerate(distinct):
            with suppress(InputError):
                (numbers[at],) = prediction.find_clients([name], known)
        if new := distinct[numbers < 0].tolist():
            words = f"No model was trained for {some_of(new)}, whose rows get the mean of the clients' predictions."
            warnings.warn(words, stacklevel=4)
        return numbers[name_of]


def _name_of(y: Any) -> str:
    return y.name if isinstance(y, pd.Series) and isinstance(y.name, str) and y.name.isidentifier() else "y"


class FederatedClassifier(ClassifierMixin, _FederatedEstimator):
    """A scikit-learn classifier with a model for each client. It takes the arguments of `FederatedRegressor`.

    Attributes:
        classes_: The classes, in the order of `predict_proba`.
    """

    __metadata_request__predict_proba: ClassVar = {"clients": True}

    @python_api
    def fit(self, X: Any, y: Any, clients: Any = None, people: Any = None) -> Self:
        """Trains the models.

        Args:
            X: An array of numbers, or a DataFrame, which may hold categories, dates, text and gaps.
            y: Each row's class.
            clients: Each row's client. Without any, all rows are one client's.
            people: Each row's person, whose rows stay together when some are set aside for validation.
        """
        labels = self._target(y)
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError("y has only one class, so there is nothing to learn.")
        names = class_names(classes)
        target = pd.Series(pd.Categorical.from_codes(numbers, pd.Index(names)), name=_name_of(y))
        self._train(X, target, clients, people, "classification")
        self.classes_ = classes
        # Classes of too few people share one output, or have none.
        outputs = self._inputs.classes_of_outputs(self.result_.stored.schema, names)
        places = class_places(names, outputs)
        if RARE_CLASS in outputs:
            places[places < 0] = outputs.index(RARE_CLASS)
        is_of_output = places == np.arange(len(outputs))[:, None]
        self._class_shares = (is_of_output / is_of_output.sum(axis=1, keepdims=True).clip(1)).astype(np.float32)
        return self

    @python_api
    def predict_proba(self, X: Any, clients: Any = None) -> np.ndarray:
        """Returns each row's probability of each class. `clients` has a name for each row, or one for all."""
        return self._values(X, clients) @ self._class_shares

    def predict(self, X: Any, clients: Any = None) -> np.ndarray:
        """Returns each row's likeliest class."""
        likeliest = self.predict_proba(X, clients).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None, clients: Any = None) -> float:
        """Returns the accuracy."""
        return float(accuracy_score(y, self.predict(X, clients), sample_weight=sample_weight))


class FederatedRegressor(RegressorMixin, _FederatedEstimator):
    """A scikit-learn regressor that trains as `tailorfed.run` does, and predicts each row with its client's model.

    Name the clients with `clients=` in each call, which metadata routing passes on unasked, or with `client`.

    Keyword Args:
        method: As the `methods` of `run`, and so auto by default. Of several, the best on validation rows predicts.
        model: As for `run`.
        client: The column of X that names each row's client, by name or position. It is no input.
        rounds: Rounds of training; by default 30 to 100, by size.
        epochs: Passes over a client's rows in a round.
        batch_size: Rows in a step.
        lr: The step size; by default it follows the scale of the inputs.
        random_state: Decides the validation rows, the initial weights and the batches.
        options: Any other keywords of `load` and `run`, such as `{"budget": 5, "set": {"ditto.lam": 0.1}}`.

    Attributes:
        result_: The `Result`, for `explain` and `export`.
        clients_: The names of the clients.
    """

    @python_api
    def fit(self, X: Any, y: Any, clients: Any = None, people: Any = None) -> Self:
        """Trains the models. The arguments are those of `FederatedClassifier.fit`, with a number for each row in y."""
        target = pd.Series(self._target(y).astype(np.float64), name=_name_of(y))
        self._train(X, target, clients, people, "regression")
        return self

    @python_api
    def predict(self, X: Any, clients: Any = None) -> np.ndarray:
        """Returns each row's prediction. `clients` has a name for each row, or one for all."""
        return self._values(X, clients)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, clients: Any = None) -> float:
        """Returns the coefficient of determination."""
        return float(r2_score(y, self.predict(X, clients), sample_weight=sample_weight))
