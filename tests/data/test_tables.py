import gzip
import logging

import pytest

from hmlgsn_fast.data import load_pairs
from hmlgsn_fast.data.rows import SAMPLE_ROWS

HEADER = "sentence1,sentence2,score\n"
TWO = [("It rains.", "It is wet.", 4.5), ("A dog, a cat.", "Pets.", 0.0)]

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*is not UTF-8")


@pytest.mark.parametrize(
    "content",
    [
        'sentence1, sentence2, score\nIt rains., It is wet., 4.5\n"A dog, a cat.","Pets.", 0\n',
        "sep=;\nSatz 1;Satz 2;Bewertung\nIt rains.;It is wet.;4,5\nA dog, a cat.;Pets.;0",
        "It rains.;It is wet.;4,5\nA dog, a cat.;Pets.;0,0\n",
        "It rains.|It is wet.|+4.5|\nA dog, a cat.|Pets.|-0|\n",
        "'text1','text2','label'\n'It rains.','It is wet.',4.5\n'A dog, a cat.','Pets.',0\n",
        ',0,1,2\n0,It rains.,It is wet.,4.5\n1,"A dog, a cat.",Pets.,0\n',
        '"s1","s2","score"\n"1","It rains.","It is wet.",4.5\n"2","A dog, a cat.","Pets.",0\n',
        "qid1\tqid2\tquestion1\tquestion2\tgold\n7\t8\tIt rains.\tIt is wet.\t45e-1\n"
        "9\t3\tA dog, a cat.\tPets.\t0\n",
        "1\tIt rains.\tIt is wet.\t\uff14\uff0e\uff15\n2\tA dog, a cat.\tPets.\t0\n",
        f'{HEADER}It rains.,It is wet.,4.5\n\ufeff{HEADER}"A dog, a cat.",Pets.,0\n',
        f'Exported,2031-02-03\n{HEADER}It rains.,It is wet.,4.5\r"A dog, a cat.",Pets.,0',
        'label,score,right,left\nyes,4.5,It is wet.,It rains.\nno,0,Pets.,"A dog, a cat."\n',
    ],
)
def test_usual_forms(read, content):
    assert read(content) == TWO


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"{HEADER}1984,2001,3\n", [("1984", "2001", 3)]),
        ("1984,null,2\nNA,x,3\n", [("1984", "null", 2), ("NA", "x", 3)]),
        ("a,b\nc,d\n", [("a", "b", None), ("c", "d", None)]),
        (f"{HEADER}a,b,\nc,d,\n,,1\n", [("a", "b", None), ("c", "d", None), ("", "", 1)]),
        ("\ta b\tc d\n3\te\tf\n", [("a b", "c d", None), ("e", "f", 3)]),
        (f'{HEADER}"one\r\n\ntwo", b ,1\nc,d,2\n', [("one\r\n\ntwo", " b ", 1), ("c", "d", 2)]),
        (f"{HEADER}a\u2028b,c\x85d\x0c,1\n", [("a\u2028b", "c\x85d\x0c", 1)]),
        (f'{HEADER}"say \\"hi\\", Bo",b,1\n', [('say "hi", Bo', "b", 1)]),
        ('s1, s2, score\na,"b, c", 1\nd, e, 2\n', [("a", "b, c", 1), ("d", "e", 2)]),
        (f'{HEADER}a 5" nail,"b, c",1\n', [('a 5" nail', "b, c", 1)]),
        ('1\t"Stop."\tb\n2\tc\td\n', [('"Stop."', "b", 1), ("c", "d", 2)]),
        ('1\t"a, b"\tc\n2\td\te\n', [("a, b", "c", 1), ("d", "e", 2)]),
        ('1\t"so" too "so"\tb\n2\tc\td\n', [('"so" too "so"', "b", 1), ("c", "d", 2)]),
        ('text1,text2\n"a,b\nc",d\n', [("a,b\nc", "d", None)]),
        (f'{HEADER}"Hi, Bo,\nthanks",d,2\n', [("Hi, Bo,\nthanks", "d", 2)]),
        (f"{HEADER}'@bo,''=1,1\n'tis,'-1,2\n", [("'@bo", "''=1", 1), ("'tis", "'-1", 2)]),
        ("[1] A note,{b},1\n", [("[1] A note", "{b}", 1)]),
        (HEADER, []),
    ],
)
def test_texts_stay_as_they_are(read, content, expected):
    assert read(content) == expected


def test_two_stray_quotes_do_not_merge_tab_separated_rows(read):
    assert read('1\t"a\tb\n2\tc"\td\n') == [('"a', "b", 1), ('c"', "d", 2)]
    assert read('s1\ts2\tnote\n"a\tb"\tc\n') == [('"a', 'b"', None)]


def test_two_stray_quotes_in_csv_need_a_decision(read):
    content = f'{HEADER}"a,b,1\nc",d,2\n'
    with pytest.raises(ValueError, match=r"line 2: a quote joins 2 lines.*--quoting"):
        read(content)
    assert read(content, quoting="none") == [('"a', "b", 1), ('c"', "d", 2)]
    assert read(content, quoting="double") == [("a,b,1\nc", "d", 2)]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (b'"a ""b"""\tc\t1\n', ('a "b"', "c", 1)),
        (b'"a b"\tc\t1\n', ('"a b"', "c", 1)),
        (b'"a b\tc\t1\n', ('"a b', "c", 1)),
        (b"caf\xe9\tc\t1\n", ("café", "c", 1)),
    ],
)
def test_quoting_and_encoding_are_settled_by_evidence_that_comes_late(read, last, expected):
    assert read(b"a b\tc d\t2\n" * 3 * SAMPLE_ROWS + last)[-1] == expected


def test_labels_may_start_late(read):
    assert read("\ta b\tc d\n" * 2 * SAMPLE_ROWS + "3\te\tf\n")[-1] == ("e", "f", 3)


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a b;c,d e\n", "could be ',' or ';'.*--delimiter", {"delimiter": ";"}, ("a b", "c,d e")),
        ("a b^c d\n", "does not split.*--delimiter", {"delimiter": "^"}, ("a b", "c d")),
        ("x y,a b,c d\n", "--columns", {"columns": "3,2"}, ("c d", "a b")),
        ("p,q,r,score\na,b,c,1\n", "--columns", {"columns": ["R", "p"]}, ("c", "a")),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, content, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options) == [(*expected, None)]


@pytest.mark.parametrize(
    ("content", "message", "count"),
    [
        ("My pairs\na b,c d,1\ne f,g h,2\n", "skipping line 1 as a title", 2),
        (f"a b,c d,1\n{HEADER}e f,g h,2\n", "skipping line 1 as a title", 1),
        ("By\tBo\nmain-news\tx\t2012\t1\t4\ta\tb\n", "skipping line 1 as a title", 1),
        ("before,after\na b,c d\ne f,g h\n", "line 1 is read as data.*--header", 3),
        ("text1,text2,ann,bo\na,b,3,4\n", "'ann', 'bo'.*without labels.*--columns", 1),
    ],
)
def test_a_doubtful_guess_warns(read, content, message, count):
    with pytest.warns(UserWarning, match=message):
        assert len(read(content)) == count


def test_the_header_option(read):
    assert read("before,after\na b,c d\n", header=True) == [("a b", "c d", None)]
    assert read("left,right\na,b\n", header=False)[0] == ("left", "right", None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n\n", "empty"),
        (f"{HEADER}a,b,1\na,b, and c,2\n", "line 3: expected 3 cells and found 4"),
        (f"{HEADER}a,b,1\nc,d\n", "line 3: .*the cell of 'score' is missing"),
        ('"a"\t"b"\t1\n"a 5" nail"\t"c"\t2\n', "line 2: text follows a closing quote"),
        (f"{HEADER}a,b,1\nIt rains.,4\n", "line 3: expected 3 cells and found 2"),
        (f'{HEADER}"a, b",c,1\n"d, e",f,2\n"g,h,3\ni,j,4\n', "line 4: a quote is never closed"),
        (f'{HEADER}"a\nb",c,1\n\nd,e,x\n', "line 5: the score is 'x'"),
        ("It rains.,It is dry.,high\na,b,1\nc,d,2\n", "line 1: the score is 'high'"),
        ("sentence2,score\na b,1\nc d,2\n", "no two columns are clearly the texts"),
        ("sentence_B,score,verdict\na b,1,yes\n", "no two columns are clearly the texts"),
        ("a b,1\nc d,2\n", "no two columns are clearly the texts"),
        (HEADER.encode("utf-16")[:-1], "--encoding"),
        (f"{HEADER}a\0,b,1\n", "line 2 holds a zero byte"),
        (gzip.compress(HEADER.encode(), mtime=0)[:-5], "gzip data is damaged"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"PAR1\x15\x04", "Parquet"),
        ("<!doctype HTML>\n<p>a, b</p>", "web page"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(ValueError, match=f"input: .*{message}"):
        read(content)


@pytest.mark.parametrize("score", ["nan", "inf", "1e999", "NA", "4/5", "80%", "1_0", "1.2,3"])
def test_a_score_must_be_a_finite_number(read, score):
    with pytest.raises(ValueError, match=f"line 2: the score is '{score}'"):
        read(f"a;b;score\nx;y;{score}\n")


@pytest.mark.parametrize(
    "options",
    [
        {"score_range": (5, 0)},
        {"score_range": (0, float("inf"))},
        {"score_range": 5},
        {"columns": "sentence1"},
        {"columns": "sentence1,absent"},
        {"columns": (0, 1)},
        {"delimiter": "ab"},
        {"quoting": "smart"},
        {"encoding": "hex"},
    ],
)
def test_bad_options(read, options):
    with pytest.raises(ValueError, match=r"expected|no column|not a text encoding"):
        read(f"{HEADER}a,b,1\n", **options)


@pytest.mark.parametrize(
    ("scores", "expected"), [((0.2, 0.9), (0, 1)), ((0, 1), (0, 1)), ((0.75, 4), (0, 5))]
)
def test_the_scale_is_the_usual_one_that_fits_and_is_reported(saved, caplog, scores, expected):
    with caplog.at_level(logging.INFO):
        pairs = load_pairs(saved(HEADER + "".join(f"a,b,{score}\n" for score in scores)))
    assert (pairs.score_range, pairs.range_stated) == (expected, False)
    assert f"from 0 to {expected[1]}" in caplog.text


@pytest.mark.parametrize(
    ("header", "score", "options"),
    [
        (HEADER, 7, {}),
        (HEADER, -1, {}),
        (HEADER, 2, {"score_range": (0, 1)}),
        ("sentence_A,sentence_B,relatedness_score\n", 0.5, {}),
    ],
)
def test_a_label_out_of_range_is_an_error_with_its_line(read, header, score, options):
    content = f"{header}a,b,1\nc,d,{score}\n"
    with pytest.raises(ValueError, match=f"line 3: the score {score} is outside.*--score-range"):
        read(content, **options)
    assert read(content, score_range=(-10, 10))[1] == ("c", "d", score)
