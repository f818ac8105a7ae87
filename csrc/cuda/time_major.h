// What a one-way recurrent layer of cuDNN reads and writes, to and from a padded batch.
//
// cuDNN's arrays are [padded_length, sentences, columns], one for each direction. In the second,
// each sentence is reversed within its length. Padding is never read, and is written as zeros.
// Inputs have any strides, and outputs are contiguous. Each function queues one kernel.
#pragma once

#include <array>

#include "conv_max.h"

namespace hmlgsn::cuda {

struct Sequences {
  Queue queue;
  Precision precision;
  Batch batch;
  int directions;  // 1 or 2
  int hidden;
};

// A word is two parts side by side: its vector, and its local features, which may be none.
using Columns = std::array<int, 2>;
using TwoInputs = std::array<Strided, 2>;
using TwoOutputs = std::array<void*, 2>;

// What is kept of the states: [sentences, padded_length, directions * hidden], their mean
// [sentences, directions * hidden], or nothing.
enum class Pooling { kStates, kMean, kLast };

// `parts` are [sentences, padded_length, columns]. Also zeros `start`, [sentences, hidden].
void arrange(const Sequences& sequences, const Columns& columns, const TwoInputs& parts,
             const TwoOutputs& words, void* start);
// A null gradient of a part is not wanted.
void arrange_backward(const Sequences& sequences, const Columns& columns,
                      const TwoInputs& grad_words, const TwoOutputs& grad_parts);

// `last` is [directions, sentences, hidden], and zero for an empty sentence.
void pool(const Sequences& sequences, Pooling pooling, const TwoInputs& states, void* kept,
          void* last);
// A gradient with null data counts as zeros.
void pool_backward(const Sequences& sequences, Pooling pooling, const Strided& grad_kept,
                   const Strided& grad_last, const TwoOutputs& grad_states);

}  // namespace hmlgsn::cuda
