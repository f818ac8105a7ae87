// Python strings to token ids. Python is entered once, for all the words that the cache lacks.
#pragma once

#include <pybind11/pybind11.h>

#include <forward_list>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/parallel.h"
#include "text/word_cache.h"

namespace hmlgsn {

namespace py = pybind11;

struct Tokenizer {
  int64_t most_characters, most_tokens;  // of one text
  uint32_t first_unseen;                 // ids from here on are of words without a vector
  size_t capacity;                       // in bytes
  WordCache cache = {};
  size_t unseen_bytes = 0;  // that Python holds

  bool is_full() const { return cache.bytes() + unseen_bytes > capacity; }
};

// As many texts from `start` on as are worth doing together. Memory follows this, not the list.
class Run {
 public:
  // `words.split` takes a list of words, and gives a list of tokens for each. A token is an id, or
  // a str for `words.unseen_id`.
  Run(Tokenizer& tokenizer, py::handle words, const py::list& texts, int64_t start, int threads)
      : tokenizer_(tokenizer) {
    read(texts, start);
    parts_.resize((size() + kTextsPerPart - 1) / kTextsPerPart);
    {
      // Getting the GIL back from a busy thread takes longer than a few texts do.
      std::optional<py::gil_scoped_release> released;
      if (characters_ > kCharactersWithGil) released.emplace();
      parallel_for(threads, parts_.size(), [&](int64_t part) { look_up(part); });
    }
    learn(words);
    join();
  }

  int64_t size() const { return texts_.size(); }
  int64_t length(int64_t text) const { return starts[text + 1] - starts[text]; }

  // Of the first `count` texts: how many were cut, whether any had only unseen words, and those
  // that are not ASCII.
  py::tuple notes(int64_t count) const {
    int64_t cut = 0;
    bool unknown = false;
    py::list others;
    for (int64_t i = 0; i < count; ++i) {
      cut += texts_[i].cut;
      unknown |=
          length(i) && std::all_of(ids.data() + starts[i], ids.data() + starts[i + 1],
                                   [&](uint32_t id) { return id >= tokenizer_.first_unseen; });
      if (!texts_[i].ascii) others.append(texts_[i].owner);
    }
    return py::make_tuple(count, cut, unknown, others);
  }

  std::vector<uint32_t> ids;
  std::vector<int64_t> starts = {0};  // of each text in `ids`, and their end

 private:
  static constexpr int64_t kMostTexts = 8192, kMostCharacters = 1 << 18;
  static constexpr int64_t kTextsPerPart = 512, kCharactersWithGil = 4096;
  static constexpr size_t kUnseenBytes = 200;  // two dict slots, an int and the header of a str

  struct Text {
    py::object owner;  // another thread may change the list
    std::string_view utf8;
    bool ascii, cut;
    size_t end = 0;  // of its words, in its part
  };

  struct Part {
    std::vector<const Word*> words;
    std::vector<std::pair<size_t, std::string_view>> missing;  // places in `words`
  };

  void read(const py::list& texts, int64_t start) {
    const int64_t end = std::min<int64_t>(texts.size(), start + kMostTexts);
    texts_.reserve(std::max<int64_t>(end - start, 0));
    for (int64_t i = start; i < end && characters_ < kMostCharacters; ++i) {
      py::object text = texts[i];
      if (!PyUnicode_Check(text.ptr())) throw py::type_error("a text is not a str");
      const int64_t whole = PyUnicode_GetLength(text.ptr());
      if (whole < 0) throw py::error_already_set();
      const int64_t length = std::min(whole, tokenizer_.most_characters);
      const bool ascii = PyUnicode_IS_ASCII(text.ptr());
      const std::string_view utf8 =
          ascii ? std::string_view(static_cast<const char*>(PyUnicode_DATA(text.ptr())), length)
                : transcoded(text.ptr(), length);
      texts_.push_back({std::move(text), utf8, ascii, length < whole});
      characters_ += utf8.size();
    }
  }

  // With every space as ASCII's. Python's own UTF-8 would stay in the string, and has no
  // surrogates.
  std::string_view transcoded(PyObject* text, int64_t length) {
    std::string& utf8 = copies_.emplace_front();
    for (int64_t i = 0; i < length; ++i) {
      const Py_UCS4 c = PyUnicode_READ_CHAR(text, i);
      if (c < 0x80 || Py_UNICODE_ISSPACE(c)) {
        utf8 += c < 0x80 ? char(c) : ' ';
        continue;
      }
      int more = c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
      utf8 += char(0xff80 >> more | c >> 6 * more);
      while (more--) utf8 += char(0x80 | (c >> 6 * more & 0x3f));
    }
    return utf8;
  }

  void look_up(int64_t index) {
    Part part;  // apart from other threads' until it is done
    part.words.reserve(characters_ / parts_.size() / 4);
    for (int64_t i = index * kTextsPerPart; i < std::min(size(), (index + 1) * kTextsPerPart);
         ++i) {
      split_words(texts_[i].utf8, [&](std::string_view spelling) {
        const Word* word = tokenizer_.cache.find(spelling);
        if (!word) part.missing.emplace_back(part.words.size(), spelling);
        part.words.push_back(word);
      });
      texts_[i].end = part.words.size();
    }
    parts_[index] = std::move(part);
  }

  void learn(py::handle words) {
    std::unordered_map<std::string_view, const Word*> learnt;
    std::vector<decltype(learnt)::value_type*> distinct, each;
    for (const Part& part : parts_) {
      for (const auto& missing : part.missing) {
        const auto [entry, is_new] = learnt.try_emplace(missing.second);
        if (is_new) distinct.push_back(&*entry);
        each.push_back(&*entry);
      }
    }
    if (distinct.empty()) return;
    py::list spellings;
    for (const auto* entry : distinct) {
      PyObject* word =
          PyUnicode_DecodeUTF8(entry->first.data(), entry->first.size(), "surrogatepass");
      if (!word) throw py::error_already_set();
      spellings.append(py::reinterpret_steal<py::object>(word));
    }
    const py::list found = words.attr("split")(spellings);
    std::vector<uint32_t> word_ids;
    for (size_t i = 0; i < distinct.size(); ++i) {
      word_ids.clear();
      for (const py::handle token : py::list(found[i])) {
        if (PyUnicode_Check(token.ptr())) {
          tokenizer_.unseen_bytes += kUnseenBytes + py::len(token);
          word_ids.push_back(words.attr("unseen_id")(token).cast<uint32_t>());
        } else {
          word_ids.push_back(token.cast<uint32_t>());
        }
      }
      // One over the limit still shows that its text is cut.
      const int64_t count = std::min<int64_t>(word_ids.size(), tokenizer_.most_tokens + 1);
      distinct[i]->second = tokenizer_.cache.add(distinct[i]->first, word_ids.data(), count);
    }
    auto entry = each.begin();
    for (Part& part : parts_) {
      for (const auto& missing : part.missing) part.words[missing.first] = (*entry++)->second;
    }
  }

  void join() {
    ids.reserve(characters_ / 3);
    starts.reserve(size() + 1);
    for (int64_t i = 0; i < size(); ++i) {
      const std::vector<const Word*>& words = parts_[i / kTextsPerPart].words;
      const size_t limit = ids.size() + tokenizer_.most_tokens;
      size_t w = i % kTextsPerPart ? texts_[i - 1].end : 0;
      for (; w < texts_[i].end && ids.size() <= limit; ++w) {
        for (uint32_t k = 0; k < words[w]->count; ++k) ids.push_back(words[w]->ids()[k]);
      }
      if (ids.size() > limit) {
        ids.resize(limit);
        texts_[i].cut = true;
      }
      starts.push_back(ids.size());
    }
  }

  Tokenizer& tokenizer_;
  std::vector<Text> texts_;
  std::forward_list<std::string> copies_;
  std::vector<Part> parts_;
  int64_t characters_ = 0;
};

}  // namespace hmlgsn
