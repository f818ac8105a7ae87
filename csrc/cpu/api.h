// What the CPU kernels take: pointers, shapes and strides. Nothing here knows of torch.
//
// "Words" are padded, [sentences, positions, features], or unpadded, [words, features] with the
// sentences end to end. Padding is never read, and is zeroed in outputs. Weights and new results
// are contiguous. So is every last dimension, unless a convolution's words have channels first.
// Only `Conv` and `Rnn` may have arrays of halves, and none in a table.
// `lengths` is int64 [sentences], and may be absent where padded words fill every sentence.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace hmlgsn {

// How floats lie in memory. Halves are computed in float32.
enum class Storage : uint8_t { kComputed, kBfloat16, kFloat16 };

struct Array {
  static constexpr int kMaxDims = 4;
  void* data = nullptr;
  int dims = 0;  // 0: the array is absent
  int64_t size[kMaxDims] = {};
  int64_t stride[kMaxDims] = {};  // in elements
  Storage storage = Storage::kComputed;

  // Entry `index` of the first dimension, if it does not hold halves.
  template <class T>
  T* at(int64_t index = 0) const {
    return static_cast<T*>(data) + index * stride[0];
  }
  int64_t last() const { return dims ? size[dims - 1] : 0; }
};
using Arrays = std::vector<Array>;

constexpr int kMaxWidths = 8;

// A frozen layer's weights, packed once by the kernels that will read them. It never changes.
struct Packed {
  virtual ~Packed() = default;
};

// How a frozen matrix is stored. Its weight is value * scales[row] * balance[column].
struct MatrixFormat {
  int bits = 0;  // of whole numbers; 0 for floats, which have neither array
  Array scales;
  Array balance;  // multiplies the inputs before they are rounded; it may be absent
};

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
  std::shared_ptr<Packed> packed;  // of `weights`, if they are frozen
  bool has_halves = false;         // in any of its arrays, or its gradients
};

struct ConvGradients {
  Array out;             // given
  Array x;               // absent if not needed
  Arrays weights;        // empty if not needed
  Arrays biases;         // needed with the weights
  bool are_few = false;  // nonzero values in `out`, so that summing over those alone is quicker
};

// Products that depend on one word alone, computed once for each distinct word.
struct WordTable {
  Array values;  // [distinct words, columns], whose rows may lie apart; or their gradients
  Array rows;    // int64 [words]: each unpadded word's row
};

// The max over widths, from a table of each width's tap products, [width, groups].
struct ConvByWord {
  WordTable taps;
  Array lengths;
  std::vector<int64_t> widths;
  Arrays biases;
  Activation activation;
  Array out, winner;  // unpadded words of `groups` values

  int64_t groups() const { return biases[0].size[0]; }
};

// The layer of torch's conv1d or conv_transpose1d. A linear layer is one of width 1.
struct Conv1dShape {
  int64_t channels, filters;  // of all the groups
  int64_t width = 1, stride = 1, dilation = 1, groups = 1;
  bool transposed = false;
  bool is_linear = false;  // then the output's filters are contiguous, and not its positions

  int64_t group_channels() const { return channels / groups; }
  int64_t group_filters() const { return filters / groups; }
  auto fields() const {
    return std::tie(channels, filters, width, stride, dilation, groups, transposed, is_linear);
  }
};

// What a rectifier gives below zero: 0, slope * x, or slope * (exp(x) - 1).
enum class Rectifier { kNone, kRelu, kLeaky, kElu };

constexpr int64_t kMostPool = 16;

// What is done to a frozen conv1d's sums, in this order. Each array has a value for each filter.
struct Ending {
  const float *scales = nullptr, *shifts = nullptr;  // a batch norm, or null
  Rectifier rectifier = Rectifier::kNone;
  const float* slopes = nullptr;
  int64_t pool = 1;  // the output is the max over so many positions; not if it is transposed

  bool changes_values() const { return scales || rectifier != Rectifier::kNone; }
};

struct Conv1d {
  int threads;
  Conv1dShape shape;
  // Zeros before the input, or if transposed, outputs that are left out at the start. The output's
  // length implies those at the end.
  int64_t padding;
  Array x;       // [batch, channels, positions], with any strides
  Array weight;  // as torch's, with any strides; absent if they are packed
  const Packed* packed;
  Array bias;  // may be absent
  Array out;   // [batch, filters, positions]
  Ending ending = {};
};

// Of a conv1d with no stride, dilation or groups. Each has any strides, or is absent if not needed.
struct Conv1dGradients {
  Array out;  // given
  Array x, weight, bias;
};

// Channels whose whole numbers share a scale, in a frozen conv1d. ops/conv1d/packed.py has the same
// number.
constexpr int64_t kScaledChannels = 512;

constexpr int kMostStates = 2;

// In units of the hidden size: a cell's gates, its states, and what backward needs of each step.
struct CellShape {
  const char* name;
  int gates, states, saved;
  int inner_gates = 0;        // the last gates, if their terms come from a second product
  bool scales_terms = false;  // whether a term's gradient differs from its gate input's
};

enum RnnWeight { kWeightIh, kWeightHh, kBiasIh, kBiasHh, kPerDirection };

// A stack of recurrent layers.
struct Rnn {
  int threads;
  const CellShape* cell;
  int64_t directions;
  Arrays inputs;  // words; the first layer reads their features joined
  Array lengths;
  Array batch_sizes;  // int64, in place of `lengths`: words are numbered as in a PackedSequence
  Arrays weights;     // [layer, direction, RnnWeight], as in torch; biases may be absent
  Arrays masks;       // words that multiply the states below each further layer, or none
  WordTable gates;    // optional: added to the gate inputs, [direction, gate], in place of bias_ih
  Arrays initial;     // [layers * directions, sentences, hidden] for each state; none for zeros
  Array saved;        // [at least words, saved_per_word()]; absent in inference
  bool batch_invariant;                  // whether a sentence must have the same bits in any batch
  bool has_halves = false;               // in any of its arrays, or its results
  bool in_bfloat16 = false;              // whether its products round both sides so
  std::shared_ptr<const Packed> packed;  // if frozen; `weights` then has only their shapes
  std::vector<MatrixFormat> formats;     // only to freeze them; laid out as `weights`

  int64_t layers() const { return weights.size() / (kPerDirection * directions); }
  int64_t hidden() const { return weights[kWeightHh].size[1]; }
  int64_t saved_per_word() const {
    return directions * hidden() * (layers() * (cell->saved + 1) - 1);
  }
};

// The stack's results, or their gradients. Any may be absent.
struct RnnOutputs {
  Array states;              // words of directions * hidden values
  Array mean;                // [sentences, directions * hidden]
  Array final[kMostStates];  // shaped as the initial states
};

// Each array is absent if it is not needed. A table's gradient is added to the call's `gates`.
struct RnnGradients {
  Arrays inputs, weights;
  Array initial[kMostStates];
};

struct TypedKernels {
  void (*conv_forward)(const Conv&, const Arrays& biases);
  void (*conv_backward)(const Conv&, const ConvGradients&);
  void (*conv_by_word_forward)(const ConvByWord&);
  void (*conv_by_word_backward)(const ConvByWord&, const Array& grad_out);
  void (*conv1d_forward)(const Conv1d&);
  // Whether backward would give torch's result, and if `unless_dense`, few gradients are not zero.
  bool (*suits_conv1d_backward)(const Conv1d&, const Array& grad_out, bool unless_dense);
  void (*conv1d_backward)(const Conv1d&, const Conv1dGradients&);
  const CellShape* (*cell_named)(std::string_view);  // null if there is none
  void (*rnn_forward)(const Rnn&, const RnnOutputs&);
  void (*rnn_backward)(const Rnn&, const RnnOutputs& grad_outputs, const RnnGradients&);
};

struct Kernels {
  TypedKernels float32, float64;
  // Only float32 is frozen.
  std::unique_ptr<Packed> (*pack_conv)(const Conv&);
  std::unique_ptr<Packed> (*pack_rnn)(const Rnn&);
  void (*unpack_rnn)(const Rnn&);  // into the matrices of its `weights`
  // A conv1d's matrix is [filters, tap and channel]. Whole numbers have an even number of channels.
  std::unique_ptr<Packed> (*pack_conv1d)(const Conv1dShape&, const Array& matrix,
                                         const MatrixFormat&);
  void (*unpack_conv1d)(const Packed&, const Array& matrix);
  void (*elu)(int threads, float alpha, const float* from, int64_t count, float* to);
};

// Of the processor. The bindings define them.
extern const bool kHasVnni, kHasBfloat16;

}  // namespace hmlgsn
