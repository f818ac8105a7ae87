import numpy as np
import onnxruntime
import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.model.export import to_onnx
from tests.models import TEXTS, VARIANTS, tiny_parts


def open_onnx(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


@pytest.mark.parametrize("variant", VARIANTS)
def test_one_graph_equals_the_model_at_any_batch_and_length(variant):
    model = SentenceSimilarity(tiny_parts(**VARIANTS[variant]))
    runtime = open_onnx(to_onnx(model.network, {}))
    for texts in (TEXTS, TEXTS[:3], ["guitar"], ["", ""], []):
        words, lengths = model.word_vectors(texts)
        words[np.arange(words.shape[1]) >= lengths[:, None]] = np.nan
        [sentences] = runtime.run(["sentences"], {"words": words, "lengths": lengths})
        assert sentences.shape == (len(texts), model.network.output_size)
        np.testing.assert_allclose(sentences, model.encode(texts), atol=1e-4, rtol=0)
