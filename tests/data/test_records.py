"""JSON files, and pairs that are already Python objects."""

import json
import pickle
from collections import namedtuple
from random import Random

import numpy as np
import pandas as pd
import pytest

from hmlgsn_fast.data import Pair, load_pairs

TRIPLES = [("NA", "1984", 4.5), ("a b", "c d", None)]
PAIRS = [Pair(*triple) for triple in TRIPLES]
NAMES = ["sentence1", "sentence2", "score"]
RECORDS = [dict(zip(NAMES, triple, strict=True)) for triple in TRIPLES]
COLUMNS = {name: [record[name] for record in RECORDS] for name in NAMES}
FRAME = pd.DataFrame(COLUMNS)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(TRIPLES),
        json.dumps([NAMES, *TRIPLES], indent=2),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps(COLUMNS),
        "\r".join(map(json.dumps, TRIPLES)),
        "\n\n".join(json.dumps(record, indent=1) for record in RECORDS),
        '{"Text A": "NA", "Text B": 1984, "label": "4,5"}\n{"Text B": "c d", "Text A": "a b"}',
        *(FRAME.to_json(orient=o) for o in ("columns", "index", "split", "table", "values")),
    ],
)
def test_json_forms(read, content):
    assert read(content) == TRIPLES


def test_one_record_and_no_record(read):
    assert read(json.dumps(RECORDS[0])) == TRIPLES[:1]
    assert read("[ ]\n") == []


@pytest.mark.parametrize("indent", [None, 1])
def test_a_long_array_is_read_across_windows(read, indent):
    triples = [(f"left {n}", "é" * (n % 50), n % 6) for n in range(5000)]
    assert read(json.dumps(triples, indent=indent)) == triples


GOOD = json.dumps(RECORDS[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{GOOD}\n{GOOD[:-9]}\n{GOOD}\n", "line 2: invalid JSON"),
        (f"[\n{GOOD},\n{GOOD}\n", "line 4: invalid JSON"),
        (f"[\n{GOOD}\n{GOOD}]", "line 3: invalid JSON"),
        (f"```json\n{GOOD}\n```", "line 1: invalid JSON"),
        (f"// rated in March\n{GOOD}\n", "line 1: invalid JSON"),
        (f'{GOOD}\n{{"sentence1": "a"}}', "line 2: 'sentence2' is missing"),
        (f'{GOOD}\n{{"sentence1": ["a"], "sentence2": "b"}}', r"line 2: 'sentence1' is \["),
        (f"{GOOD}\n{GOOD.replace('4.5', 'Infinity')}", "line 2: the score is inf"),
        (f"{GOOD}\n{GOOD.replace('4.5', '9' * 400)}", "line 2: the score is 999"),
        (f"{GOOD}\n7\n", "line 2 is 7"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"text1": ["a", "b"], "text2": ["c"]}', "of one length"),
    ],
    ids=lambda value: value[:40],
)
def test_json_refusals(read, content, message):
    with pytest.raises(ValueError, match=f"input: .*{message}"):
        read(content)


def random_value(random, depth):
    if depth == 0 or random.random() < 0.2:
        return random.choice(["a b", "", "3", 1, 2.5, None, True, float("nan"), 10**400])
    values = [random_value(random, depth - 1) for _ in range(random.randint(0, 4))]
    names = random.sample([*NAMES, "data", "columns", "genre", "0"], len(values))
    return random.choice([values, dict(zip(names, values, strict=True))])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_json_of_any_shape_reads_or_is_a_value_error(read):
    refused = 0
    for seed in range(1000):
        random = Random(seed)
        values = [random_value(random, random.randint(1, 3)) for _ in range(random.randint(1, 2))]
        try:
            triples = read("\n".join(map(json.dumps, values)))
        except ValueError:
            refused += 1
        else:
            assert all(isinstance(text, str) for triple in triples for text in triple[:2])
    assert 100 < refused < 1000


@pytest.mark.parametrize(
    "source",
    [
        TRIPLES,
        [TRIPLES[0], TRIPLES[1][:2]],
        [(score, left, right) for left, right, score in TRIPLES],
        [namedtuple("Row", NAMES[::-1])(*triple[::-1]) for triple in TRIPLES],
        PAIRS,
        RECORDS,
        COLUMNS,
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.assign(vector=[np.ones(3), np.ones(3)]),
        pd.DataFrame(TRIPLES),
        FRAME.to_numpy(),
    ],
)
def test_python_objects(source):
    assert list(load_pairs(source)) == PAIRS


def test_generators_and_columns():
    pairs = load_pairs(iter(RECORDS), columns=["sentence2", "sentence1"])
    assert pairs[0] == Pair("1984", "NA")


def test_hugging_face_datasets():
    from datasets import Dataset, DatasetDict

    dataset = Dataset.from_dict(COLUMNS)
    assert list(load_pairs(dataset)) == list(load_pairs(dataset.to_iterable_dataset())) == PAIRS
    with pytest.raises(TypeError, match=r"one split.*train"):
        load_pairs(DatasetDict(train=dataset))


@pytest.mark.parametrize("text", [None, 7, b"a"])
def test_a_text_of_another_type_is_named_by_position(text):
    with pytest.raises(TypeError, match=r"pairs\[1\].*expected a str"):
        load_pairs([("a", "b", 1), ("c", text, 2)])


def test_a_text_that_pandas_lost_names_the_remedy(saved):
    with pytest.raises(TypeError, match="keep_default_na"):
        load_pairs(pd.read_csv(saved("text1,text2\na,b\nNA,c\n")))


def test_other_sources_are_refused():
    with pytest.raises(TypeError, match="of type int"):
        load_pairs(7)
    with pytest.raises(ValueError, match=r"pairs\[0\] is 'ab'"):
        load_pairs(["ab", "cd"])


def test_pairs_are_a_sequence_that_keeps_its_scale():
    pairs = load_pairs(TRIPLES, score_range=(1, 7))
    assert pairs.labelled() == pairs[:1] != pairs
    assert pairs[1:].score_range == load_pairs(pairs).score_range == (1, 7)
    assert load_pairs(pairs, score_range=(0, 9)).score_range == (0, 9)
    assert pickle.loads(pickle.dumps(pairs)) == pairs
