"""Puts a download in its place in the corpus, once it is whole and has been checked."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

from unicoder.errors import UserError
from unicoder.trainer.base.files import atomic_output, publish, sha256
from unicoder.trainer.download.catalogue import Download
from unicoder.trainer.download.web import Web, version_of
from unicoder.trainer.formats.json_records import read_json
from unicoder.trainer.formats.text import Input, open_bytes, opening, unzipped

MAX_EXPANSION = 100  # text shrinks about threefold in a zip


def store(download: Download, corpus: Path, web: Web) -> None:
    """Fetches a file under a hidden name, checks it, and moves or unpacks it into place."""
    place = corpus / download.place
    partial = place.with_name(f".{place.name}.download")
    web.fetch(download.url, partial)
    try:
        _verify(download, partial)
    except UserError as error:
        partial.unlink()
        cause = str(error).replace(str(partial), "it")
        raise UserError(
            f"{download.url} is not as it should be, and was deleted: {cause}"
        ) from None
    if download.unpack:
        with atomic_output(place) as draft:
            _unpack(partial, draft, place.name)
        partial.unlink()
    else:
        publish(partial, place)
    version_of(partial).unlink(missing_ok=True)


def _verify(download: Download, path: Path) -> None:
    if download.sha256:
        if sha256(path) != download.sha256:
            raise UserError("its SHA-256 is not the published one")
    elif download.url.endswith(".zip"):
        _verify_zip(path)
    elif download.url.endswith(".json"):
        read_json(path)
    elif opening(path).lower().startswith(("<!doctype", "<html")):
        raise UserError("it is a web page")


def _verify_zip(path: Path) -> None:
    if (members := unzipped(path)) == [path]:
        raise UserError("it is not a zip")
    with zipfile.ZipFile(path) as archive:
        names = [PurePosixPath(name.replace("\\", "/")) for name in archive.namelist()]
        size = sum(member.file_size for member in archive.infolist())
    if outside := [name for name in names if name.is_absolute() or ".." in name.parts]:
        raise UserError(f"{outside[0]} would be unpacked outside its folder")
    if size > MAX_EXPANSION * path.stat().st_size:
        raise UserError(f"it would unpack to over {MAX_EXPANSION} times its size")
    for member in members:
        with open_bytes(member) as stream:  # which checks its CRC at the end
            while stream.read(1 << 20):
                pass


def _unpack(path: Path, folder: Path, top: str) -> None:
    """Unpacks a zip's members as ordinary files, so that a link in the archive leads nowhere."""
    folder.mkdir()
    with zipfile.ZipFile(path) as archive:
        for name in (each.member for each in unzipped(path) if isinstance(each, Input)):
            target = folder / name.removeprefix(f"{top}/").lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(name) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
