"""What the package keeps on disk: model folders, saved vectors and whole-or-nothing files."""

from hmlgsn_fast.storage.model import check_destination, load_model, save_model

__all__ = ["check_destination", "load_model", "save_model"]
