"""Finds the images among a folder's files, and the label of each."""

import unicodedata
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import takewhile

from gradrail._formats import PICTURE_ENDINGS, TABLE_ENDINGS
from gradrail._spec.data import Data

from ...errors import InputError
from ..archives import File
from ..labels import Labels, NoLabels, NumericLabels, wants_classes
from ..tables.labels import labels_by_filename

_UNREAD_PICTURES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".cr2", ".nef", ".dcm")
_SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation")


def pictures_among(names: Sequence[str], source: str) -> list[str]:
    pictures = [name for name in names if name.lower().endswith(PICTURE_ENDINGS)]
    others = sorted(set(names) - set(pictures))
    for name in others:
        if name.lower().endswith(_UNREAD_PICTURES):
            raise InputError(
                f"{name} in {source} is in a format that is not read. Convert it to PNG, JPEG or "
                "WebP, or remove it."
            )
    if not pictures:
        found = f"It has files such as {others[0]}." if others else "It is empty."
        raise InputError(f"{source} holds no PNG, JPEG or WebP images, arrays or table. {found}")
    if others := [name for name in others if not name.lower().endswith(TABLE_ENDINGS)]:
        print(f"Left out {len(others):,} files that are not pictures, such as {others[0]}.")
    return pictures


def labels_of_pictures(
    pictures: Sequence[str],
    files: Sequence[str],
    open_file: Callable[[str], AbstractContextManager[File]],
    source: str,
    config: Data,
) -> Labels:
    """Takes them from the pictures' folders or, for `data.label`, from a table among the files."""
    tables = [name for name in files if name.lower().endswith(TABLE_ENDINGS)]
    if config.label and tables and not wants_classes(config):
        if tables[1:]:
            raise InputError(f"{source} has several tables: {tables[0]} and {tables[1]}. Keep one.")
        with open_file(tables[0]) as file:
            return labels_by_filename(file, pictures, config)
    try:
        return Labels.read(classes_by_folder(pictures, source), source, config)
    except InputError as error:
        if not isinstance(config, NumericLabels):
            raise
        raise InputError(
            f"The pictures of {source} need numbers to predict. Put a CSV file among them, with a "
            "column of their filenames and one that `data.label` names, or name each one's folder "
            "by its number."
        ) from error


def classes_by_folder(names: Sequence[str], source: str) -> list[str]:
    """Returns each file's class, which is the name of its first folder.

    Folders that all the files share are skipped, and so are splits such as `train`.
    """
    folders = [unicodedata.normalize("NFC", name).split("/")[:-1] for name in names]
    levels = zip(*folders, strict=False)
    shared = len([*takewhile(lambda level: len(set(level)) == 1, levels)])
    classes = []
    for name, parts in zip(names, folders, strict=True):
        own = parts[shared:]
        if not own:
            # One picture astray must not silently take the labels from all the others.
            is_astray = len({it[shared] for it in folders if it[shared:]}) > 1
            raise (InputError if is_astray else NoLabels)(
                f"{name} in {source} is in no class's folder. This job needs a "
                "sub-folder for each of at least two classes."
            )
        classes.append(own[1] if own[1:] and own[0].lower() in _SPLITS else own[0])
    return classes
