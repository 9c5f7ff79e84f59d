"""One member's data, from its file to rows that are encoded as the whole team's."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tailorfed.data.dataset import digest_of, standardized
from tailorfed.data.examples import Encoding
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.feed import Feed
from tailorfed.data.loading import refuse_inapplicable
from tailorfed.data.options import DataOptions, flag
from tailorfed.data.owners import Owners
from tailorfed.data.schema import Schema
from tailorfed.data.sites.holding import Holding
from tailorfed.data.sites.labels import class_numbers
from tailorfed.data.sites.outline import Outline, check_fits, check_fits_schema, check_form
from tailorfed.data.sites.own_arrays import OwnArrays, OwnImages
from tailorfed.data.sites.own_long_table import OwnLongTable
from tailorfed.data.sites.own_signals import OwnSignals
from tailorfed.data.sites.own_table import OwnTable
from tailorfed.data.sites.profile import Form, Profile
from tailorfed.data.sources import existing_path, identify
from tailorfed.data.splits import TEST, TRAIN, draw_split, grouped_rows
from tailorfed.data.tables.spelling import counted
from tailorfed.data.tables.table import Remarks
from tailorfed.data.timeline import Timeline
from tailorfed.errors import InputError

_FORMS: dict[str, Form] = {"a table": "table", "arrays": "arrays", "a folder of images": "images"}


class SiteData:
    """Made by `read`.

    Attributes:
        profile: All that leaves the member before training.
        fingerprint: SHA-256 of the rows as read. It stays with the member, as do `notes` and `warnings`.
    """

    def __init__(
        self, holding: Holding, name: str, options: DataOptions, seed: int, remarks: Remarks, warm_up: int | None = None
    ) -> None:
        self._holding, self._name = holding, name
        target, split, time = holding.target, holding.split, holding.time
        values = target.numbers if target.codes is None else target.codes
        assert values is not None
        owners = Owners((name,), np.zeros(len(values), dtype=np.int64))
        if warm_up:
            assert time is not None
            split = np.where(np.argsort(np.argsort(time, kind="stable")) < warm_up, TRAIN, TEST)
        elif split is None:
            split = draw_split(owners, seed=seed, val_share=options.val_share, test_share=options.test_share, time=time)
        self._parts = grouped_rows(owners, split, time)
        train, val, test = (rows for rows, _ in self._parts)
        size = int(holding.timeline.sizes[0]) if isinstance(holding, OwnLongTable) else len(values)

        self.profile = Profile(
            n_train=len(train),
            n_val=len(val),
            n_test=len(test) + size - len(values),  # of a long table, only an excerpt is held
            target=target.profile(train, options.task),
            **holding.profile_parts(train),
        )
        labels = json.dumps(list(target.texts))
        self.fingerprint = digest_of((labels, values, holding.split, time, *holding.content()))
        how = "as marked" if holding.split is not None else "at random" if time is None else "in time order"
        if options.window and not options.split_column:  # the holding has drawn it
            how = "in blocks, at random" if time is None else "in blocks, in time order"
        sizes = (
            f"{counted(len(values), 'row')}; split {how}: {len(train):,} train, {len(val):,} val, {len(test):,} test."
        )
        if warm_up:  # its rows grow, so each round checks those before it instead
            sizes = f"{counted(size, 'row')} so far; the first {len(train):,} are the warm-up."
            self.fingerprint = "stream"
        elif not len(test):
            remarks.warnings.append("There are no test rows, so this member's model can be trained but not scored.")
        if not len(train):
            remarks.warnings.append("There are no training rows, so this member can only use what others learn.")
        self.notes = tuple(dict.fromkeys((sizes, *remarks.notes)))
        self.warnings = tuple(dict.fromkeys((*remarks.warnings, *holding.suspicions(train))))

    @classmethod
    def read(
        cls,
        source: Path,
        name: str,
        options: DataOptions,
        seed: int,
        outline: Outline | None = None,
        warm_up: int | None = None,
    ) -> SiteData:
        """Reads a table, signals, an .npz or a folder `class/image` as the client `name`, to fit `outline`.

        With `warm_up` it is a stream, of which only so many rows are training rows.
        """
        path, remarks = existing_path(source), Remarks()
        form = _form_of(path, options, outline)
        holding: Holding
        if form == "table" and warm_up:
            holding = OwnLongTable(path, name, options, outline, remarks, warm_up)
        elif form == "table":
            holding = OwnTable(path, name, options, outline, remarks)
        elif form == "signals":
            options = options.model_copy(update={"task": options.task or "classification"})
            holding = OwnSignals(path, name, options, seed, outline, remarks)
        else:
            holding = (OwnArrays if form == "arrays" else OwnImages)(path, name, options, remarks)
        try:
            site = cls(holding, name, options, seed, remarks, warm_up)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"{path} has a name, label or number beyond what a team takes, in {str(problem['input'])[:60]!r} "
                f"({problem['msg']}). Shorten it, or change its unit."
            ) from None
        check_fits(site.profile, outline)
        return site

    @property
    def is_dated(self) -> bool:
        return self._holding.dated

    def feed(self, schema: Schema) -> Feed:
        """All rows in time order, encoded as the team agreed."""
        holding, (own, encoding, y) = self._holding, self._in_terms_of(schema)
        if isinstance(holding, OwnLongTable):
            return Feed([self._name], holding.timeline, own, partial(holding.encoded, own))
        assert holding.time is not None
        timeline = Timeline([(np.zeros(len(y), np.int64), holding.time)], 1)
        return Feed([self._name], timeline, own, lambda rows: (encoding.take(rows), y[rows]))

    def prepare(self, schema: Schema) -> Federation:
        """This one client's rows, encoded as the team agreed."""
        own, encoding, y = self._in_terms_of(schema)
        train, val, test = (Rows(encoding.take(rows), y[rows], offsets) for rows, offsets in self._parts)
        return Federation((self._name,), train, val, test, own, self.notes, self.warnings)

    def _in_terms_of(self, schema: Schema) -> tuple[Schema, Encoding, np.ndarray]:
        """The schema with this member's way of reading, its inputs and its labels."""
        check_fits_schema(self.profile, schema)
        target = self._holding.target
        if schema.task == "regression":
            assert target.numbers is not None
            y = standardized(target.name, target.numbers, schema.target_mean, schema.target_scale)
        else:
            labels = {label.text: label for label in self.profile.target.labels}
            classes = class_numbers([labels[text] for text in target.texts], schema.classes)
            y = np.array(classes, dtype=np.int64)[target.codes]
        encoding = self._holding.encoding(schema)
        own = schema.model_copy(update={"inputs": encoding.inputs, "client_column": self._holding.client_column})
        return own, encoding, y


def _form_of(path: Path, options: DataOptions, outline: Outline | None) -> Form:
    found = identify(path, options)
    form = _FORMS.get(found.form)
    if form == "table" and options.window:
        form = "signals"
    if form is None or (form == "table" and path.is_dir()):
        raise InputError(f"{path} is not one member's data. Give one table, one .npz, or a folder class/image.")
    if outline is not None:
        check_form(form, outline, str(path))
    for option in {"partition", "clients", "partition_seed"}.intersection(options.given):
        raise InputError(f"{flag(option)} makes simulated clients, and a team has real ones. Leave it out.")
    refuse_inapplicable(found, options)
    if form == "images" and options.task == "regression":
        raise InputError(f"The labels of {path} are classes, so --task regression does not apply.")
    return form
