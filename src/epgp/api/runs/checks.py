"""The tables and the sentences that check a fit of several runs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from epgp.arrays import Array, from_parts
from epgp.compute.features import tiles
from epgp.inference.runs.cohorts import FittedRuns
from epgp.inference.runs.conditioning import Pooled
from epgp.problem.batches import RunReadings, channel_keys
from epgp.settings import BLOCK_ENTRIES, MOST_NAMED
from epgp.solvers.runs.fit import BatchFit
from epgp.tables.readings import shortened
from epgp.tables.sensors import key_of


def _counts(runs: FittedRuns, part: str) -> Array:
    counts = np.zeros(len(runs.labels), dtype=int)
    for cohort in runs.cohorts:
        for block in getattr(cohort.fitted, part):
            own = block.runs if cohort.is_pooled else np.full(len(block.rows), cohort.runs[0])
            counts += len(block.names) * np.bincount(own, minlength=len(counts))
    return counts


def run_table(runs: FittedRuns, column: str) -> pd.DataFrame:
    judged, counts = runs.judged, _counts(runs, "measured")
    is_pooled = np.array([own.is_pooled for own in runs.cohorts])[runs.owners]
    for own in (own for own in runs.cohorts if not own.is_pooled):
        counts[own.runs] = own.fitted.count
    sizes = np.where(is_pooled, np.sqrt(judged.levels.T), np.nan)
    columns = {
        "readings": counts,
        "wild": _counts(runs, "wild"),
        "log_evidence": judged.log_evidences,
        "prior": np.where(is_pooled, "shared", "own"),
        "size": sizes[0],
        "noise": sizes[1],
        "bad": judged.is_bad,
    }
    return pd.DataFrame({column: runs.labels, **runs.constants, **columns})


def bad_runs(runs: FittedRuns, column: str) -> Iterator[str]:
    is_pooled = np.array([own.is_pooled for own in runs.cohorts])[runs.owners]
    remedies = (
        (is_pooled, "The intervals there were widened, but may still be too narrow"),
        (~is_pooled, "Each such run was fitted alone"),
    )
    for chosen, remedy in remedies:
        if len(names := runs.labels[runs.judged.is_bad & chosen]):
            subject = "The runs" if len(names) > 1 else "The run"
            subject += f" with {column} =" * (column != "run")
            yield (
                f"{subject} {shortened(list(map(str, names)), MOST_NAMED)} "
                f"{'do' if len(names) > 1 else 'does'} not suit what the others show. {remedy}. "
                "Check those readings."
            )


def _index(readings: RunReadings, pooled: Pooled) -> pd.DataFrame:
    labels = pooled.cohort.fitted.labels
    parts = (
        {
            "run": b.runs,
            "table": b.table,
            "row": b.rows // labels.width(b.table),
            "quantity": b.names[0],
            "value": b.values[0],
        }
        for b in readings.blocks
    )
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def pooled_residuals(pooled: Pooled) -> pd.DataFrame:
    """Each reading's residual when the others of its run predict it. Wild ones have none."""
    fitted, index = pooled.cohort.fitted, _index(pooled.readings, pooled)
    misses, variances = np.zeros((2, fitted.system.copies, len(index)))
    for number, batch in enumerate(pooled.batches):
        solver = pooled.solver(pooled.mean, number)
        design, count = solver.design, len(solver.design.readings)
        for tile in tiles(len(batch.runs), sum(solver.ridge.shape), BLOCK_ENTRIES):
            columns = np.arange(len(batch.runs))[tile]
            precisions = solver.held_out_precisions(columns)[:count]
            duals = solver.duals(BatchFit(solver, columns).errors)[:count]
            entries, spread = batch.entries[design.readings, tile], design.data.spread[:count, None]
            cells = design.parts[np.nonzero(entries >= 0)[0]], entries[entries >= 0]
            misses[cells] = (spread * duals / precisions)[entries >= 0]
            variances[cells] = (spread**2 / precisions)[entries >= 0]
    table = index.assign(residual=from_parts(misses), std=np.sqrt(variances.sum(axis=0)))
    table = table.assign(z=table["residual"] / table["std"], outlier=False)
    if not fitted.wild:
        return table
    return pd.concat([table, _index(RunReadings.of(fitted.wild), pooled).assign(outlier=True)])


def pooled_sensors(pooled: Pooled) -> pd.DataFrame:
    """A row for each channel that several runs have."""
    fitted, errors = pooled.cohort.fitted, pooled.mean.statement.errors
    pde, names, parts = (
        fitted.system.pde,
        {key_of(name): name for name in fitted.labels.sensors},
        [],
    )
    for is_wild, blocks in enumerate((pooled.readings.blocks, RunReadings.of(fitted.wild).blocks)):
        for block in blocks:
            places = {pde.variables[axis]: block.positions[:, axis] for axis in pde.space}
            own = {
                "key": channel_keys(pde, block),
                "sensor": 0 if block.sensors is None else block.sensors,
            }
            row = block.rows // fitted.labels.width(block.table)
            parts.append(
                pd.DataFrame(
                    {**own, "quantity": block.names[0], **places, "row": row, "wild": is_wild}
                )
            )
    rows, space = pd.concat(parts), [pde.variables[axis] for axis in pde.space]
    channels = rows.groupby("key", sort=False)
    table = channels[["sensor", "quantity"]].first().join(channels[space].median())
    table["readings"] = channels.size() - (wild := channels["wild"].sum())
    texts = [
        ", ".join(f"{v} = {x:.6g}" for v, x in zip(space, own, strict=True)) or "1"
        for own in table[space].to_numpy()
    ]
    table["sensor"] = [
        names.get(key, text) for key, text in zip(table["sensor"], texts, strict=True)
    ]
    at = errors.places(table.index.to_numpy())
    table["offset"] = np.append(from_parts(errors.offsets.T), 0)[at]
    table["offset_std"] = np.append(np.linalg.norm(errors.offset_stds, axis=1), 0)[at]
    if errors.gain_stds.any():
        table["gain"], table["gain_std"] = (
            np.append(errors.gains, 1)[at],
            np.append(errors.gain_stds, 0)[at],
        )
    drifts, listed = (
        fitted.shared_errors("drift"),
        rows[rows["wild"] > 0].groupby("key")["row"].agg(sorted),
    )
    table["drift"], table["wild"] = [drifts.get(name, 0.0) for name in table["quantity"]], wild
    table["wild_rows"] = [listed.get(key, []) for key in table.index]
    return table.reset_index(drop=True)
