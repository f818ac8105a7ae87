import re

import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.model import terms
from tests.models import EXAMPLES, tiny_parts

ROOT = EXAMPLES.parent


def test_the_packages_copies_are_the_projects_terms():
    notice = (ROOT / "NOTICE").read_text()
    assert (terms.FOLDER / "NOTICE").read_text() == notice, f"copy NOTICE to {terms.FOLDER}"
    of_weights = notice.partition("The weights in")[2]
    assert set(re.findall(r"LICENSES/([\w-]+\.txt)", of_weights)) == set(terms.LICENCES)
    for name in terms.LICENCES:
        assert (terms.FOLDER / name).read_text() == (ROOT / "LICENSES" / name).read_text()


@pytest.mark.parametrize("name", ["en-small", "en-first"])
def test_a_fine_tuned_model_is_saved_with_its_terms(name, tmp_path):
    options = {"settings": {"training.epochs": 1}, "out": tmp_path / "tuned"}
    SentenceSimilarity.load(name).fit(*[EXAMPLES / "pairs.csv"] * 2, **options)
    SentenceSimilarity.load(tmp_path / "tuned").save(tmp_path / "copy")
    for folder in ("tuned", "copy"):
        saved = (tmp_path / folder / "NOTICE").read_text()
        assert saved.startswith((ROOT / "NOTICE").read_text())
        assert (ROOT / "LICENSES/Llama-2.txt").read_text() in saved


def test_an_owners_notice_is_kept_and_other_models_get_none(tmp_path):
    SentenceSimilarity(tiny_parts()).save(tmp_path)
    assert not list(tmp_path.glob("NOTICE*"))
    (tmp_path / "NOTICE").write_text("mine")
    SentenceSimilarity.load().save(tmp_path)
    assert (tmp_path / "NOTICE").read_text() == "mine"
    assert (tmp_path / "NOTICE-hmlgsn_fast").read_bytes() == terms.notice()
