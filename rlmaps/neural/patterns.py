"""Activity patterns from arrays or images, matched to the rows of a table of trials."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from rlmaps.errors import DataError, needs_extra

Pattern = Float[np.ndarray, "trial voxel"]


class Patterns:
    """Each region's array for a subject: from one array of all rows, one per subject, or images.

    Args:
        given: a dict by region, an .npz file with the keys `region` or `region/subject`, or the
            path of 4D images with `{subject}` in it.
    """

    def __init__(self, given: Any, masks: Mapping[str, Any] | None) -> None:
        is_path = isinstance(given, str | os.PathLike)
        self._images = os.fspath(given) if is_path and Path(given).suffix != ".npz" else None
        if (self._images is None) == bool(masks) or not (is_path or isinstance(given, Mapping)):
            raise DataError(
                "Patterns are a dict or an .npz file of arrays by region, or else images with a "
                "--mask for each region."
            )
        self._sources: dict[str, Any] = dict(masks or (_archive(given) if is_path else given))
        self.regions = list(self._sources)
        if not self.regions:
            raise DataError("The patterns have no regions.")

    def of(self, subject: Any, rows: np.ndarray | None = None, total: int = 0) -> Iterator[Pattern]:
        """For each region. With a subject's `rows` among `total`, the counts must match."""
        volumes = self._images and _image(self._images, subject)
        data = volumes and volumes.get_fdata(dtype=np.float32)
        for region, source in self._sources.items():
            if volumes:
                pattern = data[_mask(source, subject, volumes)].T  # type: ignore[index]
            elif isinstance(source, Mapping):
                pattern = source.get(subject, source.get(str(subject)))
                if pattern is None:
                    raise DataError(f"{region} has no array for {subject}.")
            elif rows is None or len(source) != total:
                expected = (
                    "an array for each subject" if rows is None else f"the table's {total:,} rows"
                )
                raise DataError(
                    f"{region} has {len(source):,} patterns in one array, where it needs "
                    f"{expected}."
                )
            else:
                pattern = np.asarray(source)[rows]
            pattern = np.asarray(pattern, float)
            if pattern.ndim != 2 or (rows is not None and len(pattern) != len(rows)):
                wanted = (
                    "rows" if rows is None else f"their {len(rows):,} trials, in the table's order,"
                )
                raise DataError(
                    f"{region} of {subject} has shape {pattern.shape}, where it needs {wanted} by "
                    "voxels."
                )
            yield pattern


def _archive(path: Any) -> dict[str, Any]:
    regions: dict[str, Any] = {}
    try:
        with open(path, "rb") as file, np.load(file) as archive:
            for key in archive.files:
                region, _, subject = key.partition("/")
                regions[region] = (
                    regions.get(region, {}) | {subject: archive[key]} if subject else archive[key]
                )
    except Exception as error:
        raise DataError(f"Cannot read the arrays in {path}: {error}") from error
    return regions


def _image(template: Any, subject: Any) -> Any:
    with needs_extra("imaging"):
        from nilearn.image import load_img

    path = (
        os.fspath(template).replace("{subject}", str(subject))
        if isinstance(template, str | os.PathLike)
        else template
    )
    try:
        return load_img(path, wildcards=False)
    except Exception as error:
        raise DataError(f"Cannot read the image {path}: {error}") from error


def _mask(template: Any, subject: Any, volumes: Any) -> np.ndarray:
    mask = _image(template, subject)
    if mask.shape != volumes.shape[:3] or not np.allclose(mask.affine, volumes.affine, atol=1e-3):
        raise DataError(
            f"The mask {template} is on another grid than the images of {subject}: its shape is "
            f"{mask.shape} against {volumes.shape[:3]}, or its affine differs. Resample it, as "
            "with nilearn.image.resample_to_img."
        )
    return np.nan_to_num(mask.get_fdata()) > 0


def usable_voxels(pattern: Pattern, place: str) -> np.ndarray:
    """Those that are finite throughout and vary."""
    if (empty := ~np.isfinite(pattern).any(axis=1)).any() and pattern.shape[1]:
        raise DataError(
            f"Pattern {empty.argmax() + 1} of {place} is empty. Remove it together with its row "
            "of the table."
        )
    with np.errstate(invalid="ignore"):
        usable = np.isfinite(pattern).all(axis=0) & (np.ptp(pattern, axis=0) > 0)
    if usable.sum() < 3:
        raise DataError(
            f"{place} has {usable.sum()} voxels that are finite and vary; a correlation needs 3."
        )
    return usable


def whitened(pattern: Pattern, residuals: Float[np.ndarray, "scan voxel"]) -> Pattern:
    """Times the inverse root of the noise covariance, shrunk as by Ledoit and Wolf (2004)."""
    centred = residuals - residuals.mean(axis=0)
    scans, voxels = centred.shape
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    variances = singular**2 / scans
    mean, squares = variances.sum() / voxels, (variances**2).sum()
    error = (((centred**2).sum(axis=1) ** 2).mean() - squares) / scans
    share = np.clip(error / max(squares - voxels * mean**2, 1e-300), 1e-9, 1)
    floor = (share * mean) ** -0.5
    return (
        floor * pattern
        + (pattern @ axes.T * (((1 - share) * variances + share * mean) ** -0.5 - floor)) @ axes
    )


def unit_rows(pattern: Pattern, place: str) -> Pattern:
    """Rows whose products are correlations."""
    centred = pattern - pattern.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    if not lengths.all():
        raise DataError(
            f"Pattern {lengths.argmin() + 1} of {place} is the same in all voxels, so it has no "
            "correlation."
        )
    return centred / lengths


def fisher_z(correlations: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlations, -1 + 1e-12, 1 - 1e-12))
