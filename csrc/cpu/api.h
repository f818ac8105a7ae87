// What the CPU kernels take: pointers, shapes and strides. Nothing here knows of torch.
//
// "Words" are padded, [sentences, positions, features], or packed, [words, features] with the
// sentences end to end. Padding is never read, and is zeroed in outputs. Inputs may have any
// strides; outputs, `lengths` and `saved` are contiguous. `lengths` is int64 [sentences], and may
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
};
using Arrays = std::vector<Array>;

constexpr int kMaxWidths = 8;

enum class Activation { kTanh, kRelu, kIdentity };

struct ConvMax {
  int threads;
  Array x;  // words
  Array lengths;
  Arrays weights;  // [groups, features, width] each
  Activation activation;
  Array out;     // words of `groups` values
  Array winner;  // the same in uint8: the index of the width that gave each value
};

struct ConvMaxGradients {
  Array out;       // given
  Array x;         // absent if not needed
  Arrays weights;  // empty if not needed
  Arrays biases;   // needed with the weights
};

struct Gru {
  // Reset gate, update gate, new value, the new value's recurrent term, and the state before.
  static constexpr int kSavedValues = 5;
  int threads;
  Arrays inputs;  // words; the layer reads their features joined
  Array lengths;
  Arrays weights;  // weight_ih, weight_hh, bias_ih and bias_hh for each direction, as in nn.GRU
  Array saved;     // [at least words, directions, kSavedValues, hidden]; absent in inference
};

// The GRU's results, or their gradients. Any may be absent.
struct GruOutputs {
  Array states;  // words of directions * hidden values
  Array mean;    // [sentences, directions * hidden]
  Array final;   // [directions, sentences, hidden]
};

// The encoder on fixed word vectors, in float32. A row of the table holds all that depends on one
// word alone: each width's tap products [width, groups], the gate inputs, and the residual.
struct Folded {
  int threads;
  Array table;    // [rows, columns + at least 16], so that whole vectors can be read
  Array rows;     // int64 [words]
  Array lengths;  // int64 [sentences]
  std::vector<int64_t> widths;
  Array conv_biases;   // [widths, groups]
  Arrays gru_weights;  // as in Gru, but weight_ih has only the local features' columns
  bool mean_pooling;
  Array output_weight;  // [out features, directions * hidden]; absent without a residual
  Array out;            // [sentences, out features]
};

struct TypedKernels {
  void (*conv_max_forward)(const ConvMax&, const Arrays& biases);
  void (*conv_max_backward)(const ConvMax&, const ConvMaxGradients&);
  void (*gru_forward)(const Gru&, const GruOutputs&);
  void (*gru_backward)(const Gru&, const GruOutputs& grad_outputs, const Arrays& grad_inputs,
                       const Arrays& grad_weights);
};

struct Kernels {
  TypedKernels float32, float64;
  // out [words, columns] = x [words, features] . weight [columns, features]^T + bias [columns]
  void (*fold_words)(int threads, const Array& x, const Array& weight, const Array& bias,
                     const Array& out);
  void (*encode_folded)(const Folded&);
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
