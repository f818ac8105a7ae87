"""The terms that the bundled models pass on to those fine-tuned from them."""

from hmlgsn_fast.storage.folder import BUNDLED, NOTICE

# Copies of the project's NOTICE, and of the licences that it says must travel with the weights.
FOLDER = BUNDLED / "terms"
LICENCES = ("Llama-2.txt", "WordLlama.txt", "MSR-SSLA.txt", "WordNet.txt")

_SUMMARIES = {
    "en-first": "non-commercial use only, unlike en-small",
    "en-small": "no known bar to commercial use, but keep NOTICE with it",
    "none": "those of its word vectors and training data",
}


def summary(base_model: str) -> str:
    return _SUMMARIES.get(base_model, "not recorded, so see NOTICE")


def notice() -> bytes:
    """NOTICE, and then each licence under the name that NOTICE gives it."""
    licences = (f"LICENSES/{name}\n\n".encode() + (FOLDER / name).read_bytes() for name in LICENCES)
    return (b"\n\n" + b"=" * 100 + b"\n").join([(FOLDER / NOTICE).read_bytes(), *licences])
