"""``bnn-drift run``: filter a table a stretch at a time, with a checkpoint after each."""

import argparse
import dataclasses
import json
from typing import Any

from tqdm import tqdm

from bnn_drift._cli import folder, sheet
from bnn_drift._cli.cache import reuse_compiled_code
from bnn_drift._cli.report import write_posterior, write_report
from bnn_drift._cli.resuming import refuse_changes
from bnn_drift._reading import UserError, note
from bnn_drift._tables import (
    Learner,
    Picture,
    Predictions,
    Record,
    checked,
    describe,
    in_words,
    layout,
)
from bnn_drift._util import replacing


def run(args: argparse.Namespace) -> None:
    folder.check_usable(args.out, resume=args.resume, overwrite=args.overwrite)
    with folder.locked(args.out):
        reuse_compiled_code()
        _FolderLearner(args).run_file(args.file)


class _FolderLearner(Learner):
    """A learner that writes its predictions to a folder as it goes, and keeps none in memory."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._out, self._options = args.out, checked(vars(args))
        self._record, self._summary, self._bookmark = None, None, [0, 0]
        if args.resume:
            try:
                self._record = record = layout.load(self._out / folder.CHECKPOINT)
            except ValueError as error:
                raise UserError(f"cannot resume: {error}") from error
            folder.check_unchanged(self._out / folder.PREDICTIONS, record.bookmark)
            refuse_changes(self._options, record.predictor.schema, record.predictor.settings)
            if record.bookmark and (self._out / folder.PREDICTIONS).exists():
                self._bookmark = record.bookmark

    def run_file(self, file: str) -> None:
        record, rows, start, _ = self._open(file)
        print(describe(rows.schema, record.predictor.settings), flush=True)
        if self._record is None:
            # An earlier run is removed only now that the file and the settings have proved good.
            self._save(record)
            for name in set(folder.RESULTS) - {folder.CHECKPOINT}:
                (self._out / name).unlink(missing_ok=True)
        elif self._bookmark != self._record.bookmark:
            self._save(self._record)
        try:
            with tqdm(
                total=rows.count, initial=start, unit=" rows", disable=None, leave=False
            ) as bar:
                for later, said, length in self._stretches(record, rows, start):
                    record = later
                    self._write(record, said)
                    self._save(record)
                    self._summarise(record, finished=False)
                    bar.update(length)
            self._finish(record)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Predictions so far are in {self._out}. To carry on, repeat the command with "
                "--resume."
            ) from None

    def _finish(self, record: Record) -> None:
        # These are past the checkpoint: a resumed run redoes them, in whole batches or filled in.
        ended, said = record.conclude()
        self._write(ended, said)
        with replacing(self._out / folder.REPORT) as file:
            write_report(file, ended.predictor.schema, ended.scores, Picture.of_run(record))
        with replacing(self._out / folder.POSTERIOR) as file:
            write_posterior(file, ended.predictor)
        summary = self._summarise(ended, finished=True)
        print(in_words(summary))
        if count := summary["outlier_rows"]:
            note(f"{count:,} wild target(s) were scored but not learned from: see column 'outlier'")
        if count := summary["skipped_rows"]:
            note(f"the update was not finite, and so was dropped, on {count:,} row(s)")
        print(f"wrote {', '.join(folder.RESULTS)} in {self._out}")

    def _write(self, record: Record, said: Predictions | None) -> None:
        schema = record.predictor.schema
        text = sheet.header(schema) if self._bookmark[0] == 0 else b""
        text += sheet.lines(said, schema) if said else b""
        self._bookmark = folder.write_from(self._out / folder.PREDICTIONS, self._bookmark, text)

    def _save(self, record: Record) -> None:
        marked = dataclasses.replace(record, bookmark=self._bookmark)
        layout.save(self._out / folder.CHECKPOINT, marked)

    def _summarise(self, record: Record, *, finished: bool) -> dict[str, Any]:
        summary = record.summary() | {"finished": finished}
        with replacing(self._out / folder.SUMMARY) as file:
            file.write(json.dumps(summary, indent=2, allow_nan=False).encode() + b"\n")
        return summary
