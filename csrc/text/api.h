// A folded network, as each instruction set provides it. Nothing here knows of Python or threads.
//
// With fixed word vectors, a token's tap products, gate inputs and residual depend on that token
// alone. `fold` computes them once, as the token's row, and `encode` does the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace hmlgsn {

enum class Pooling { kLast, kMean, kSignedGate };
enum class Precision { kFloat32, kInt16 };

constexpr int kWordGates = 4;  // a word's weight, and its signed gates

struct Shape {
  int64_t features, groups, hidden, directions;
  std::vector<int64_t> widths;  // empty without a convolution
  Pooling pooling;
  bool residual;

  int64_t pooled() const { return directions * hidden; }
  bool gated() const { return pooling == Pooling::kSignedGate; }
  bool sums_words() const { return residual || gated(); }
  int64_t outputs() const { return sums_words() ? features : pooled(); }
};

// Contiguous, in torch's shapes. A network keeps a packed copy.
struct Weights {
  struct Gru {
    const float *weight_ih, *weight_hh, *bias_ih, *bias_hh;
  };
  struct Gates {
    const float *weight, *bias, *signs;
  };
  std::vector<const float*> filters, biases;  // for each width
  std::vector<Gru> gru;                       // for each direction
  const float* output;                        // null without a residual
  Gates gates;                                // null without signed gates
};

struct Sentence {
  const std::byte* const* rows;  // of its tokens
  int64_t length;
  float* out;
};

class Network {
 public:
  explicit Network(const Shape& shape) : shape(shape) {}
  virtual ~Network() = default;

  // A multiple of 64, as rows' addresses must be too.
  virtual int64_t row_bytes() const = 0;
  // `vectors` is [count, features]. False if a row cannot hold its token.
  virtual bool fold(const float* vectors, int64_t count, std::byte* const* rows) const = 0;
  // Sentences come longest first. False if a vector, or its squared norm, is not finite.
  virtual bool encode(const Sentence* sentences, int64_t count) const = 0;

  const Shape shape;
};

struct Kernels {
  // Null if the weights are too large for the precision.
  std::unique_ptr<Network> (*make_network)(const Shape&, const Weights&, Precision);
};

}  // namespace hmlgsn
