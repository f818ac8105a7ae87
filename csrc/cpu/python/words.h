// Checks of words, their lengths and their rows in a table.
#pragma once

#include <algorithm>

#include "cpu/python/tensors.h"

namespace hmlgsn {

// How many real words `lengths` counts in `words`, which are padded or unpadded.
inline int64_t count_words(const Array& words, const Array& lengths) {
  const bool padded = words.dims == 3;
  expect(padded || (words.dims == 2 && lengths.dims), "x has shape ", words,
         ", but must be [sentences, positions, features]");
  if (!lengths.dims) return words.size[0] * words.size[1];
  expect(lengths.dims == 1 && (!padded || lengths.size[0] == words.size[0]), "lengths has shape ",
         lengths, ", but x has ", words.size[0], " sentences; give one length for each");
  int64_t count = 0;
  for (int64_t i = 0; i < lengths.size[0]; ++i) {
    const int64_t length = *lengths.at<int64_t>(i), most = words.size[padded];
    expect(length >= 0, Name("lengths", i), " is ", length, ", but a length cannot be negative");
    expect(length <= most, Name("lengths", i), " is ", length, ", but x has only ", most,
           " positions");
    count += length;
  }
  expect(padded || count == words.size[0], "lengths add up to ", count, ", but there are ",
         words.size[0], " words");
  return count;
}

// Whether all `count` values lie in 0..end.
inline bool all_below(const int64_t* values, int64_t count, int64_t end) {
  return std::all_of(values, values + count, [=](int64_t at) { return at >= 0 && at < end; });
}

// Python's `WordTable`. In a backward pass its values are gradients, which the kernels add to.
inline WordTable read_table(Tensors& tensors, py::handle record, bool is_gradient) {
  const Field values = HMLGSN_FIELD(record, values);
  const WordTable table{is_gradient ? tensors.in_place("the table", values)
                                    : tensors.computed("the table", values, Contiguous::kRows),
                        tensors.integers("rows", HMLGSN_FIELD(record, rows))};
  expect(table.values.dims == 2 && table.rows.dims == 1 &&
             all_below(table.rows.at<int64_t>(), table.rows.size[0], table.values.size[0]),
         "each word must have a row in the table, whose shape is ", table.values);
  return table;
}

}  // namespace hmlgsn
