// What the CPU kernels take: pointers, shapes and strides. Nothing here knows of torch.
//
// "Words" are padded, [sentences, positions, features], or packed, [words, features] with the
// sentences end to end. Padding is never read, and is zeroed in outputs. Each word's features are
// contiguous, and so is every array that is not of words. `lengths` is int64 [sentences], and may
// be absent where words are padded but every sentence is full.
#pragma once

#include <cstdint>
#include <vector>

namespace hmlgsn {

struct Array {
  static constexpr int kMaxDims = 4;
  void* data = nullptr;
  int dims = 0;  // 0: the array is absent
  int64_t size[kMaxDims] = {};
  int64_t stride[kMaxDims] = {};  // in elements

  // Entry `index` of the first dimension.
  template <class T>
  T* at(int64_t index = 0) const {
    return static_cast<T*>(data) + index * stride[0];
  }
};
using Arrays = std::vector<Array>;

constexpr int kMaxWidths = 8;

enum class Activation { kTanh, kRelu, kIdentity };

// What a convolution takes the max over. With nothing, the widths' filters lie side by side.
enum class Pool { kWidths, kWords, kNothing };

struct Conv {
  int threads;
  bool direct;  // never Toom-Cook
  Array x;      // words
  Array lengths;
  Arrays weights;  // [filters, features, width] each
  bool valid;      // windows lie inside the sentence; otherwise each word has one, as in "same"
  Activation activation;
  Pool pool;
  Array out;  // words of `groups` values; [sentences, all filters]; or words of all filters
  // Shaped as `out`: the index of the width in uint8, or of the window in int64, that gave each
  // value. It may be absent where no backward pass follows.
  Array winner;
};

struct ConvGradients {
  Array out;       // given
  Array x;         // absent if not needed
  Arrays weights;  // empty if not needed
  Arrays biases;   // needed with the weights
};

// Products that depend on one word alone, computed once for each distinct word.
struct WordTable {
  Array values;  // [distinct words, columns], whose rows may lie apart; or their gradients
  Array rows;    // int64 [words]: each packed word's row
};

// The max over widths, from a table of each width's tap products, [width, groups].
struct ConvByWord {
  WordTable taps;
  Array lengths;
  std::vector<int64_t> widths;
  Array biases;  // [widths, groups]
  Activation activation;
  Array out, winner;  // packed words of `groups` values
};

enum class Cell { kGru, kLstm, kPaperGru };

// In units of the hidden size: a cell's gates, its state, and what backward needs of each step.
constexpr int gate_count(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }
constexpr int state_count(Cell cell) { return cell == Cell::kLstm ? 2 : 1; }
constexpr int saved_count(Cell cell) { return gate_count(cell) + 2; }

// One recurrent layer. An LSTM's state is its hidden state, then its cell state.
struct Rnn {
  int threads;
  Cell cell;
  Arrays inputs;  // words; the layer reads their features joined
  Array lengths;
  Array batch_sizes;  // int64, in place of `lengths`: words are in a PackedSequence's order
  Arrays weights;     // weight_ih, weight_hh, bias_ih and bias_hh for each direction, as in torch
  WordTable gates;    // optional: added to the gate inputs, [direction, gate], in place of bias_ih
  Array initial;      // [directions, sentences, state]; absent for zeros
  Array saved;        // [at least words, directions, saved_count, hidden]; absent in inference
  bool batch_invariant = true;  // whether a sentence must have the same bits in any batch
};

// The layer's results, or their gradients. Any may be absent.
struct RnnOutputs {
  Array states;  // words of directions * hidden values
  Array mean;    // [sentences, directions * hidden]
  Array final;   // [directions, sentences, state]
};

// Each is absent, or empty, if not needed.
struct RnnGradients {
  Arrays inputs, weights;
  Array initial;
  Array gates;  // of the table, which it is added to
};

struct TypedKernels {
  void (*conv_forward)(const Conv&, const Arrays& biases);
  void (*conv_backward)(const Conv&, const ConvGradients&);
  void (*conv_by_word_forward)(const ConvByWord&);
  void (*conv_by_word_backward)(const ConvByWord&, const Array& grad_out);
  void (*table_forward)(int threads, const Array& words, const Array& weights, const Array& table);
  void (*table_backward)(int threads, const Array& words, const Array& weights,
                         const Array& grad_table, const Array& grad_words,
                         const Array& grad_weights);
  void (*rnn_forward)(const Rnn&, const RnnOutputs&);
  void (*rnn_backward)(const Rnn&, const RnnOutputs& grad_outputs, const RnnGradients&);
};

struct Kernels {
  TypedKernels float32, float64;
};

// kernels.cpp defines one of these each time it is compiled.
namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

}  // namespace hmlgsn
