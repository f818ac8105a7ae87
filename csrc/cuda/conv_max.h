// The fused multi-width convolution and max on a GPU, on pointers and shapes.
//
//   out[b, t, g] = activation(max over widths w of biases[w][g] + weights[w][g] . window(x[b], t))
//
// Every function only queues kernels on the layer's stream: none allocates or synchronises. A CUDA
// error is thrown as std::runtime_error.
#pragma once

#include <cstdint>

namespace hmlgsn::cuda {

constexpr int kMaxWidths = 8;
// Features, groups, widths and the words of one block are counted in int, with room to add two.
constexpr int kMaxExtent = 1 << 29;

// The type of every floating-point array, and how products are taken. kTf32 stores float32.
enum class Precision { kFloat16, kBFloat16, kTf32, kFloat32, kFloat64 };
enum class Activation { kTanh, kRelu, kIdentity };

// An input of up to three dimensions. Strides are in elements, and may be zero but not negative.
struct Strided {
  const void* data;
  int64_t stride[3];
};

struct Batch {
  int64_t sentences;
  int64_t padded_length;
  const int64_t* lengths;  // [sentences], clamped when read; null when nothing is padded
};

// Where kernels are queued.
struct Queue {
  int device;
  void* stream;
  int processors;  // plan for this many multiprocessors; 0 for all that the device has
};

struct Layer {
  Queue queue;
  Precision precision;
  Activation activation;
  Batch batch;
  int features;
  int groups;
  int width_count;
  int widths[kMaxWidths];       // odd, in any order
  Strided x;                    // [sentences, padded_length, features]
  Strided weights[kMaxWidths];  // [groups, features, width]
};

struct Forward {
  Strided biases[kMaxWidths];  // [groups]; null data for none
  void* out;                   // [sentences, padded_length, groups], contiguous, zero in padding
  uint8_t* winner;             // as out: the index of the width that won
  void* workspace;             // forward_workspace_bytes of scratch, aligned to 16 bytes
};

struct Backward {
  Strided grad_out;                // [sentences, padded_length, groups]
  const void* out;                 // as forward wrote it
  const uint8_t* winner;           // as forward wrote it
  void* grad_x;                    // as x, contiguous; null when not wanted
  void* grad_weights[kMaxWidths];  // as weights, contiguous; all null when not wanted
  void* grad_biases[kMaxWidths];   // [groups]; null where grad_weights are
  void* workspace;                 // backward_workspace_bytes of scratch, aligned to 16 bytes
};

int64_t forward_workspace_bytes(const Layer& layer);
void forward(const Layer& layer, const Forward& call);

int64_t backward_workspace_bytes(const Layer& layer, bool need_x, bool need_weights);
void backward(const Layer& layer, const Backward& call);

// Throws unless the driver can run this build's kernels on the device.
void check_device(int device);

}  // namespace hmlgsn::cuda
