"""Folders of extracts: `formats` cuts a file into cells of text, and `values` casts those strictly."""

from cdc_engine.extracts import Folder, FolderSpec

__all__ = ["open_folder"]


def open_folder(spec: FolderSpec) -> Folder:
    # Each is imported on demand, since fsspec is slow to load.
    if "://" in spec.path and not spec.path.startswith("file://"):
        from cdc_files.remote import RemoteFolder

        return RemoteFolder(spec)
    from cdc_files.local import LocalFolder

    return LocalFolder(spec)
