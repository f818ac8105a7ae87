// A cohort is a few sentences of like length that step through the recurrence together, so that
// each step is a matrix product and not a product with one vector.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/gemm/gemm.h"
#include "cpu/sentences.h"

namespace hmlgsn::HMLGSN_ISA {

struct Cohort {
  struct Member {
    int64_t sentence, length;
    int64_t first_row;  // in buffers with a row for each of the cohort's words
  };

  std::vector<Member> members;  // longest first, so those still running are always a prefix
  int64_t rows = 0;

  int64_t size() const { return members.size(); }
  int64_t steps() const { return members[0].length; }

  int64_t running(int64_t step) const {
    int64_t count = size();
    while (count > 0 && members[count - 1].length <= step) --count;
    return count;
  }

  // Both directions start at step 0; the backward one reads from the sentence's end.
  int64_t position(int64_t member, int64_t step, int64_t direction) const {
    return direction ? members[member].length - 1 - step : step;
  }

  int64_t row(int64_t member, int64_t step, int64_t direction) const {
    return members[member].first_row + position(member, step, direction);
  }

  Word word(const Sentences& sentences, int64_t member, int64_t step, int64_t direction) const {
    return sentences.word(members[member].sentence, position(member, step, direction));
  }

  std::vector<Word> words(const Sentences& sentences) const {
    std::vector<Word> all;
    all.reserve(rows);
    for (const Member& member : members) {
      for (int64_t t = 0; t < member.length; ++t) all.push_back(sentences.word(member.sentence, t));
    }
    return all;
  }
};

// Every sentence, empty ones too, in cohorts from the longest to the shortest. A cohort takes
// `wanted` sentences, or more if they are short.
inline std::vector<Cohort> form_cohorts(const Sentences& sentences, int64_t wanted) {
  // Enough words to pay for reading the weights, and few enough to stay in L2.
  constexpr int64_t kEnoughRows = 96, kMostMembers = 4 * kMR;
  std::vector<int64_t> order(sentences.count());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(sentences.length(b), a) < std::pair(sentences.length(a), b);
  });
  std::vector<Cohort> cohorts;
  bool full = true;
  for (const int64_t sentence : order) {
    if (full) cohorts.emplace_back();
    Cohort& cohort = cohorts.back();
    cohort.members.push_back({sentence, sentences.length(sentence), cohort.rows});
    cohort.rows += sentences.length(sentence);
    full = cohort.size() % wanted == 0 &&
           (cohort.rows >= kEnoughRows || cohort.size() >= kMostMembers);
  }
  return cohorts;
}

}  // namespace hmlgsn::HMLGSN_ISA
